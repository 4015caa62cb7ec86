"""Timing whole commands, and making their inputs."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[1]
TESTS = REPOSITORY / "tests"
WORK = Path(os.environ.get("BENCH_DIR", Path(tempfile.gettempdir()) / "vlm-rescore-bench"))
PRODUCT = (sys.executable, "-m", "vlm_rescore")
# A child starts with its parent's peak memory as its own, so a small process stands in between.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_maxrss / 1024, used.ru_utime + used.ru_stime)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident size of the largest process."""
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.1f} s of CPU), {self.megabytes:.0f} MB"


def measure(*command: object, before: Callable[[], object] = lambda: None, times: int = 3) -> Cost:
    """The median wall time of a command, start-up included."""
    costs = []
    for _ in range(times):
        before()
        os.sync()
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-S", "-c", _PEAK, *map(str, command)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        costs.append(Cost(time.perf_counter() - began, *map(float, done.stdout.split())))
    return median_of(costs)


def median_of(costs: Iterable[Cost]) -> Cost:
    """Return the median times of several runs, and the most memory that any took."""
    seconds, megabytes, cpu_seconds = zip(*costs, strict=True)
    return Cost(statistics.median(seconds), max(megabytes), statistics.median(cpu_seconds))


def generated(name: str, make: Callable[[Path], object]) -> Path:
    folder = WORK / name
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / "complete").touch()
    return folder


class Tree:
    """A runs root and a dataset root, laid out as tests/simulated_tree.py does."""

    def __init__(self, folder: Path) -> None:
        self.runs, self.data = folder / "vlm_runs", folder / "vlm_eval_data"
        self.store = self.runs / ".vlm-rescore"
        self.run = (*PRODUCT, "run", "--runs-root", self.runs, "--dataset-root", self.data)

    @classmethod
    def simulated(cls, *flags: object) -> "Tree":
        def make(folder: Path) -> None:
            subprocess.run([sys.executable, "-B", TESTS / "simulated_tree.py", folder, *map(str, flags)], check=True)

        return cls(generated("tree" + "".join(map(str, flags)), make))

    def reset(self) -> None:
        """As it was before any batch."""
        shutil.rmtree(self.store, ignore_errors=True)
        for name in ("metrics_v2.json", "image_transform.json"):
            for path in list(self.runs.rglob(name)):
                path.unlink()
        for path in self.data.glob("datasets/*/metadata-full-v2.json"):
            path.unlink()
