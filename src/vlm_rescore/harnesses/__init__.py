"""Read each harness's files, and a lab's own dumps, into `SavedAnswers`. Nothing here grades an answer."""
