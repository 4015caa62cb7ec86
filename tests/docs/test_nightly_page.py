"""The `serve` command of docs/nightly.md prints what that page shows."""

import os
import shlex

import pytest

from conftest import eventually, free_port
from manual import blocks

pytestmark = pytest.mark.slow


def test_serve_prints_what_the_page_shows(lab, background):
    lab.add("run")
    (lab.root / "demo").symlink_to(".")
    port, home = str(free_port()), lab.root / "home"
    environment = os.environ | {"PREFECT_HOME": str(home), "PREFECT_SERVER_API_PORT": port}
    server = background(*shlex.split(blocks("docs/nightly.md", "sh")[0]), cwd=lab.root, env=environment)
    eventually(lambda: server.poll() is not None or port in server.log.read_text())
    printed = server.log.read_text().replace(str(home), "~/.prefect").replace(f":{port}", ":4200")
    assert blocks("docs/nightly.md", "text")[0] in printed
