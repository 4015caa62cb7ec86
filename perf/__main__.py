"""python -m perf [NAME ...]: all of them by default. Inputs are generated once, under $BENCH_DIR."""

import os
import sys
from collections.abc import Callable, Iterator

from perf import batches, lab_tree, lists, logs, scorers

BENCHMARKS: dict[str, Callable[[], Iterator[str]]] = {
    benchmark.__name__: benchmark
    for benchmark in (
        lab_tree.lab,
        lab_tree.lab_scaling,
        lab_tree.grader,
        lists.lists,
        batches.batch,
        batches.startup,
        batches.prefect,
        batches.store,
        batches.report,
        batches.scaling,
        batches.discovery,
        batches.clutter,
        logs.harness,
        scorers.sherlock,
        scorers.lavis,
        scorers.arctic,
    )
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"No benchmark {', '.join(unknown)}. There are {', '.join(BENCHMARKS)}.")
os.environ.pop("PREFECT_API_URL", None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed copy is compiled
for name in sys.argv[1:] or BENCHMARKS:
    for line in BENCHMARKS[name]():
        print(f"{name}: {line}", flush=True)
