"""Every link, anchor and source path that the manual names exists, and so does every page that the source names."""

import re

import pytest

from conftest import REPOSITORY
from manual import FENCE, PAGES

PACKAGE = REPOSITORY / "src/vlm_rescore"
SOURCE_FOLDERS = {path.name for root in (REPOSITORY, PACKAGE) for path in root.iterdir() if path.is_dir()} - {".venv"}
# These are folders of the user's dataset root and store, which share their names with packages.
USERS_FOLDERS = {"datasets/", "reports/"}


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def links_of(page):
    """Return the file and the anchor of each link to something in the repository."""
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", FENCE.sub("", page.read_text()))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_anchors(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_source_paths(page):
    code = " ".join(re.findall(r"`(.+?)`", FENCE.sub("", page.read_text())))
    paths = {path for path in re.findall(r"(?<!\S)[\w.]+/[\w./-]*(?!\S)", code) if path not in USERS_FOLDERS}
    paths = {path for path in paths if path.partition("/")[0] in SOURCE_FOLDERS or path.endswith(".py")}
    assert [path for path in paths if not ((REPOSITORY / path).exists() or (PACKAGE / path).exists())] == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links_of(REPOSITORY / "README.md")}
    assert set(PAGES) - linked == {REPOSITORY / "README.md"}


def test_the_pages_that_the_source_names():
    folders = ("src", "flows", "tasks", "storage", "deployments", "perf", "scripts")
    files = [REPOSITORY / "prefect.yaml", *(file for name in folders for file in (REPOSITORY / name).rglob("*.py"))]
    named = {link for file in files for link in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text())}
    assert named
    for page, anchor in named:
        assert (REPOSITORY / page).is_file()
        assert not anchor or anchor in anchors_of(REPOSITORY / page)
