"""The audit, which checks whether the answers agree with the decoding in use. It never changes a score."""
