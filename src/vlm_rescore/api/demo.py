"""The `demo` command: write a small folder of simulated runs, rescore it, and draw its training curve."""

from typing import NamedTuple

from vlm_rescore.api.batches import run
from vlm_rescore.api.demo_tree import write_demo
from vlm_rescore.api.options import Path, as_location
from vlm_rescore.api.store_view import open_store
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.store.roots import DEFAULT_NAME


class Demo(NamedTuple):
    """The demo's batch, and the picture of its training curve."""

    batch: BatchResult
    curve: Location


def run_demo(folder: Path, *, no_prefect: bool = False) -> Demo:
    """Write the demo's runs in `folder`, rescore them, and draw their training curve."""
    runs_root, dataset_root = write_demo(as_location(folder))
    store = str(runs_root / DEFAULT_NAME)
    batch = run(str(runs_root), str(dataset_root), store=store, report=True, no_prefect=no_prefect)
    curve = as_location(folder) / "curve.png"
    open_store(str(batch.store)).curve(baseline="simulated-grpo/base", out=str(curve))
    return Demo(batch, curve)
