"""A flow run on the temporary Prefect server that `run` starts."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

from lab import accuracy, cli, cli_process, put, snapshot
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import locate


@pytest.mark.slow
def test_the_demo_runs_the_real_flow(tmp_path):
    done = cli_process("demo", tmp_path / "demo")
    assert done.code == 0
    assert all(
        text in done for text in ("simulated", "embedded Prefect server", "16 scored. 1 suspect.", "results are wrong")
    )
    assert (tmp_path / "demo/runs/.vlm-rescore/report.html").exists() and (tmp_path / "demo/curve.png").exists()
    assert cli("demo", tmp_path / "demo", "--no-prefect").states == {"current": 16}
    assert cli("demo", tmp_path, "--no-prefect").code == 2


@pytest.mark.slow
def test_the_embedded_server_migrates_once_for_each_version_of_prefect(lab, tmp_path):
    folder, home = lab.add("padded"), tmp_path / "home"
    Cache(locate(str(home / "vlm-rescore"))).put("empty-database-3.0.0.bin", b"an earlier version's tables")
    kept = put(home / f"vlm-rescore/cache/empty-database-{version('prefect')}.bin", b"cut short")

    def batch(_=None):
        return cli_process("run", *lab.roots, "--force", env=os.environ | {"PREFECT_HOME": str(home)})

    with ThreadPoolExecutor() as at_once:
        assert all("1 scored" in done for done in at_once.map(batch, range(2)))
    assert kept.read_bytes().startswith(b"SQLite format 3")
    before = snapshot(home / "vlm-rescore", times=True)
    assert "1 scored" in batch()
    assert snapshot(home / "vlm-rescore", times=True) == before
    assert list(home.rglob("*.db*")) == []  # SQLite opened nothing in the home, which may be on Lustre
    assert accuracy(folder) == 0.75
