"""What the search for results remembers of files from one batch to the next."""

from vlm_rescore.storage.memory import Memory


def test_an_answer_is_found_out_once_unless_it_has_another_shape():
    memory = Memory()
    assert memory.recall("question", [], int, lambda: 1) == memory.recall("question", [], int, lambda: 2) == 1
    assert memory.recall("question", [], list[str], lambda: ["new"]) == ["new"]
