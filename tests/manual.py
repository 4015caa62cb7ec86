"""Run the commands in the manual, and compare or refresh the output that it shows.

`python tests/manual.py` rewrites every output block that is out of date. CONTRIBUTING.md describes the words that may
follow a code block's language.
"""

import contextlib
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from conftest import REPOSITORY
from lab import cli

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/**/*.md"))]
WALKTHROUGH = REPOSITORY / "docs/walkthrough.md"
FENCE = re.compile(r"^```(\w+)(.*)\n((?s:.*?))^```$", re.MULTILINE)
OMITTED = "[...]"
# Batch ids and times differ from one run to the next.
_VARYING = re.compile(r"\d{8}T\d{6}\.\d{3}Z-\w{4}|\d{4}-\d\d-\d\d\s+\d\d:\d\d")
# These commands write their progress to stderr, which the manual leaves out.
_BATCH_COMMANDS = ("demo", "run", "backfill", "build-metadata")


class Block(NamedTuple):
    language: str
    options: dict
    text: str
    span: tuple


def blocks_of(page):
    return [
        Block(match[1], dict(word.partition("=")[::2] for word in match[2].split()), match[3], match.span(3))
        for match in FENCE.finditer(page.read_text())
    ]


def blocks(page, language):
    """Return the text of each of a page's code blocks in one language."""
    return [block.text for block in blocks_of(REPOSITORY / page) if block.language == language]


def guides():
    """Return the pages that show output. The walk-through is first, because it creates the demo for the others."""
    pages = [page for page in PAGES if any("output" in block.options for block in blocks_of(page))]
    return sorted(pages, key=lambda page: page != WALKTHROUGH)


@contextlib.contextmanager
def scratch_folder():
    """Yield a folder in which to follow the guides, with the sample files that a clone of the repository has."""
    # Its path always has the same length, because longer paths leave room for fewer items in a summary's 45 lines.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name).resolve()
        (folder / "tests").mkdir()
        (folder / "tests/fixtures").symlink_to(REPOSITORY / "tests/fixtures")
        yield folder


def run_command(line):
    """Run one line of a shell block, and return its exit code and what it printed."""
    program, *arguments = shlex.split(line, comments=True)
    if program != "vlm-rescore":
        return 0, subprocess.check_output(["bash", "-c", line], text=True)
    done = cli(*arguments)
    return done.code, done.out if arguments[0] in _BATCH_COMMANDS else done.out + done.err


def excerpt(parts, ranges):
    """Return the parts whose numbers are in `ranges`, such as `1-2,5`, with a mark in place of each gap."""
    bounds = [[int(number) for number in each.split("-")] for each in ranges.split(",")]
    assert bounds[-1][-1] <= len(parts), f"the output has only {len(parts)} parts, and {ranges} are shown"
    shown = []
    for number, part in enumerate(parts, 1):
        if any(each[0] <= number <= each[-1] for each in bounds):
            shown.append(part)
        elif shown[-1:] != [OMITTED]:
            shown.append(OMITTED)
    return shown


def as_shown(printed, options, folder):
    """Return a command's output as its block should show it."""
    text = printed.replace(f"{folder}/", "/path/to/").strip("\n")
    if "paragraphs" in options:
        text = "\n\n".join(excerpt(text.split("\n\n"), options["paragraphs"]))
    return "".join(f"{line.rstrip()}\n" for line in text.split("\n"))


def follow(page, folder):
    """Do what a page says in `folder`, and return each of its output blocks with the text that belongs in it."""
    outputs, printed = [], ""
    with contextlib.chdir(folder):
        for block in blocks_of(page):
            if "file" in block.options:
                Path(block.options["file"]).write_text(block.text)
            elif "output" in block.options:
                outputs.append((block, as_shown(printed, block.options, folder)))
            elif block.language == "sh" and "tested-by" not in block.options:
                codes, texts = zip(*map(run_command, block.text.replace("\\\n", "").splitlines()), strict=True)
                printed = "".join(texts)
                assert set(codes[:-1]) <= {0} and codes[-1] == int(block.options.get("exit", 0)), block.text + printed
    return outputs


def comparable(text):
    """Return the words of an output, without its times and batch ids."""
    return _VARYING.sub("<varies>", text).split()


def refresh():
    """Rewrite each output block that no longer shows what its commands print."""
    with scratch_folder() as folder:
        for page in guides():
            text = original = page.read_text()
            for block, actual in reversed(follow(page, folder)):
                if comparable(block.text) != comparable(actual):
                    text = text[: block.span[0]] + actual + text[block.span[1] :]
            if text != original:
                page.write_text(text)
                print(f"Refreshed {page.relative_to(REPOSITORY)}")


if __name__ == "__main__":
    refresh()
