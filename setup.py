"""Only a check; the package is described in pyproject.toml."""

from pathlib import Path

LINKED = ("flows", "tasks", "storage", "deployments")

# Where git or a zip made plain files of the links, setuptools would build a wheel that lacks these packages.
if broken := [name for name in LINKED if not (Path(__file__).parent / "src/vlm_rescore" / name).is_dir()]:
    raise SystemExit(
        f"In src/vlm_rescore, {', '.join(broken)} must be symbolic links to the folders at the top, and are not. "
        "Clone again with `git clone -c core.symlinks=true`, on a file system that has symbolic links."
    )

from setuptools import setup  # noqa: E402

setup()
