"""What differs between kinds of target stays in each kind's own module."""

import ast
from pathlib import Path

import vlm_rescore
from vlm_rescore.grounding.kinds import KINDS


def comparisons_of_a_kinds_name(source):
    """Return the lines that compare something called a kind or a target with the name of one."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.Match):
            parts = list(ast.walk(node))
            words = {getattr(part, "id", None) or getattr(part, "attr", None) for part in parts}
            texts = {part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)}
            if texts & KINDS.keys() and (words | texts) & {"kind", "_kind", "target"}:
                lines.append(node.lineno)
    return lines


def test_the_check_finds_a_branch():
    source = 'a = x.kind.name == "box"\nb = column == "box"\nc = row["kind"] in ("point", "other")'
    assert comparisons_of_a_kinds_name(source) == [1, 3]


def test_no_module_branches_on_the_name_of_a_kind():
    package = Path(vlm_rescore.__file__).parent
    files = [file for entry in package.iterdir() for file in (entry.resolve().rglob("*.py"))]
    found = {str(file): lines for file in files if (lines := comparisons_of_a_kinds_name(file.read_text()))}
    assert len(files) > 100
    assert found == {}
