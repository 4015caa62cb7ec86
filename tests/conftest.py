import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

NO_SKIPS = os.environ.get("RESCORE_TESTS_NO_SKIPS")
# Before anything imports Prefect: no test may reach a user's server, profile or cloud account.
for name in list(os.environ):
    if name.startswith(("PREFECT_", "VLM_RESCORE_", "AWS_", "FSSPEC_", "DASK_")):
        del os.environ[name]
HOME = tempfile.TemporaryDirectory(prefix="prefect-home-")
os.environ.update(
    PREFECT_HOME=HOME.name,
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
    COLUMNS="80",
    # The test processes share the machine, so a batch has one core unless a test asks for workers.
    SLURM_CPUS_PER_TASK="1",
    POLARS_MAX_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)

REPOSITORY = Path(__file__).resolve().parents[1]
FIXTURES = REPOSITORY / "tests/fixtures"


def pytest_collection_modifyitems(items):
    """The slowest files first, so that no process is left working alone at the end."""
    slowest = [
        "test_serve_restarts",
        "test_prefect",
        "test_interrupted_batches",
        "test_lavis",
        "test_cluster",
        "test_unreadable_files",
        "test_store",
    ]
    items.sort(key=lambda item: slowest.index(item.path.stem) if item.path.stem in slowest else len(slowest))


def need(present, what):
    """Skip on a user's machine. `.ci/run`, where everything must be there, sets the variable that makes it fail."""
    if not present:
        (pytest.fail if NO_SKIPS else pytest.skip)(f"needs {what}")


def need_module(name):
    need(importlib.util.find_spec(name), name)


def need_captions():
    need_module("pycocoevalcap")
    need(shutil.which("java"), "Java")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=180):
    began = time.monotonic()
    deadline = began + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(min(1, 0.05 + (time.monotonic() - began) / 10))  # eager polling would keep a server busy
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def shared():
    """Real answers, logs and annotations. They are other people's, and so are not in the repository."""
    folder = REPOSITORY.parent / "shared"
    need(folder.is_dir(), "other people's files, in ../shared")
    return folder


@pytest.fixture
def lab(tmp_path):
    from lab import Lab

    return Lab(tmp_path)


@pytest.fixture
def background(tmp_path):
    """Starts processes, and ends those very processes afterwards."""
    started = []

    def start(*command, **options):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("w") as stream:
            started.append(subprocess.Popen(list(map(str, command)), stdout=stream, stderr=stream, **options))
        started[-1].log = log
        return started[-1]

    yield start
    for process in reversed(started):
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@pytest.fixture
def s3(background):
    need_module("s3fs")
    import s3fs

    port = free_port()
    background(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port)
    eventually(lambda: listens(port))
    endpoint = f"http://127.0.0.1:{port}"
    fs = s3fs.S3FileSystem(key=S3_KEY, secret=S3_SECRET, endpoint_url=endpoint, use_listings_cache=False)
    fs.mkdir("lab")
    return fs


S3_KEY, S3_SECRET = "DUMMYKEYID", "dummy/secret+value"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(chromium, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
