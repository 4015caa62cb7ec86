"""The generated reference pages are up to date and complete."""

import inspect
import re
import runpy

import pytest

import vlm_rescore
from conftest import REPOSITORY
from lab import cli
from vlm_rescore.grounding.conventions import CONVENTIONS

PAGES = runpy.run_path(str(REPOSITORY / "scripts/build_reference.py"))["pages"]()


def sections_of(name):
    """Return the text under each heading of a reference page."""
    sections = re.split(r"(?m)^##+ ", (REPOSITORY / "docs/reference" / name).read_text())[1:]
    return {heading.strip("`"): text for heading, _, text in (section.partition("\n") for section in sections)}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_a_page_is_up_to_date(path):
    assert path.read_text() == PAGES[path], "Run `make docs`."


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_no_description_is_empty(path):
    assert re.findall(r"(?m)^.*\|  \|.*", PAGES[path]) == []


def test_every_flag_in_the_help_has_a_row():
    for command, text in sections_of("commands.md").items():
        in_help = " ".join(re.findall(r"(?m)^  (--.*?)(?:  |$)", cli(*command.split(), "--help").out))
        in_table = " ".join(re.findall(r"(?m)^\| `(.*?)` \|", text))
        assert set(re.findall(r"--[\w-]+", in_table)) == set(re.findall(r"--[\w-]+", in_help)), command


@pytest.mark.parametrize("name", sorted(set(vlm_rescore.__all__) - {"__version__", "Refusal"}))
def test_every_argument_of_the_python_api_has_a_row(name):
    parameters = inspect.signature(getattr(vlm_rescore, name)).parameters.values()
    named = {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_POSITIONAL}
    assert named <= set(re.findall(r"(?m)^\| `(\w+)` \|", sections_of("python-api.md")[name]))


def test_every_convention_is_documented():
    text = "".join((REPOSITORY / "docs" / page).read_text() for page in ("decoding.md", "spans-and-sets.md"))
    assert [name for name in CONVENTIONS if f"`{name}`" not in text] == []
