"""Whole batches of RefCOCO and OCID-Ref results."""

import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import vlm_rescore
from perf.measure import PRODUCT, TESTS, WORK, Tree, generated, measure
from vlm_rescore.deployments.server import temporary_server
from vlm_rescore.storage import concurrency
from vlm_rescore.storage.local_disk import LocalDisk
from vlm_rescore.storage.location import locate
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.discover import discover

HUNDRED = ("--runs", 5, "--copies", 10)
_UNTIL_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
TWO_HUNDRED_RUNS = ("--runs", 40, "--copies", 5, "--photographs")
TWO_THOUSAND_SMALL = ("--runs", 10, "--copies", 100, "--shrink", 100)
TWENTY_THOUSAND_SMALL = ("--runs", 10, "--copies", 1000, "--shrink", 100)


def batch() -> Iterator[str]:
    tree, out = Tree.simulated(*HUNDRED), WORK / "out"

    def clear() -> None:
        shutil.rmtree(out, ignore_errors=True)

    # Ours runs on both sides of the reference, since a shared machine's speed drifts.
    first = measure(*tree.run, "--no-prefect", before=tree.reset)
    tree.reset()
    reference = measure(sys.executable, "-B", TESTS / "reference.py", tree.runs, tree.data, out, times=1)
    floor = measure(sys.executable, "-m", "perf.floor", tree.runs, out, before=clear)
    second = measure(*tree.run, "--no-prefect", before=tree.reset)
    seconds = (first.seconds + second.seconds) / 2
    yield f"100 results: {first} and {second}"
    yield f"the reference: {reference}; the batch is {reference.seconds / seconds:.1f} times faster"
    yield f"only decoding and encoding: {floor}; the batch takes {seconds / floor.seconds:.1f} times that"
    stored = sum(path.stat().st_size for path in tree.store.glob("examples/refcoco/*")) / 50
    rest = (
        sum(path.stat().st_size for path in tree.store.rglob("*") if path.is_file() and "examples" not in path.parts)
        / 100
    )
    yield f"the store takes {(stored + rest) / 1e6:.2f} MB a RefCOCO result"


def startup() -> Iterator[str]:
    tree = Tree.simulated(*HUNDRED)
    run = min(tree.runs.glob("*clip*")).name
    measure(*tree.run, "--try-one", run, times=1)
    yield f"--try-one on a full run: {measure(*tree.run, '--try-one', run, '--force')}"
    yield f"--help: {measure(*PRODUCT, '--help')}"


def prefect() -> Iterator[str]:
    tree, home = Tree.simulated(*HUNDRED), WORK / "prefect"
    with mock.patch.dict(os.environ, PREFECT_HOME=str(home)):
        shutil.rmtree(home, ignore_errors=True)
        small = Tree.simulated("--runs", 2, "--shrink", 100)
        first, later = (measure(*small.run, before=small.reset, times=times) for times in (1, 3))
        added = later.seconds - measure(*small.run, "--no-prefect", before=small.reset).seconds
        imported = measure(sys.executable, "-c", "import prefect.server.api.server").seconds
        yield f"4 small results with no flags: {later}; on first use {first}"
        yield f"the temporary server adds {added:.1f} s: {added / imported:.1f} times its import, of {imported:.1f} s"
        with temporary_server():
            measure(*tree.run, "--dry-run", "--try-one", min(tree.runs.glob("*clip*")).name, times=1)
            without = measure(*tree.run, "--no-prefect", before=tree.reset)
            served = measure(*tree.run, before=tree.reset)
        yield f"100 results on a running server: {served}; without: {without}"


def store() -> Iterator[str]:
    sizes = {"100 full": HUNDRED, "2,000 small": TWO_THOUSAND_SMALL, "20,000 small": TWENTY_THOUSAND_SMALL}
    for name, flags in sizes.items():
        tree = Tree.simulated(*flags)
        yield f"{name} results, first run: {measure(*tree.run, '--no-prefect', before=tree.reset, times=1)}"
        yield f"{name} results, files in the store: {sum(path.is_file() for path in tree.store.rglob('*')):,}"
        measure(*tree.run, "--no-prefect", times=1)  # the second night also trims the caches
        before = _bytes_in(tree.store)
        idle = measure(*tree.run, "--no-prefect")
        yield f"{name} results, unchanged: {idle}, adding {(_bytes_in(tree.store) - before) / 3e3:.1f} KB a night"
        yield f"{name} results, compare: {measure(*PRODUCT, 'compare', '--store', tree.store)}"


def report() -> Iterator[str]:
    from playwright.sync_api import sync_playwright

    for name, flags in (("200 full runs", TWO_HUNDRED_RUNS), ("2,000 small results", TWO_THOUSAND_SMALL)):
        tree, page = Tree.simulated(*flags), WORK / "report.html"
        measure(*tree.run, "--no-prefect", times=1)
        cost = measure(*PRODUCT, "report", "--store", tree.store, "--out", page)
        with sync_playwright() as playwright:
            browser, seconds = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
            for _ in range(3):
                (tab := browser.new_page()).goto(page.as_uri())
                seconds.append(tab.evaluate(_UNTIL_PAINTED) / 1000)
        yield f"{name}: {cost}, a file of {page.stat().st_size / 1e6:.1f} MB that opens in {sorted(seconds)[1]:.2f} s"


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def scaling() -> Iterator[str]:
    for results, flags in ((100, HUNDRED), (1000, ("--runs", 5, "--copies", 100))):
        tree = Tree.simulated(*flags)
        yield f"{results:,} full results: {measure(*tree.run, '--no-prefect', before=tree.reset, times=1)}"
    tree.reset()
    for times in (1, 10):
        tree = Tree(generated(f"examples{times}", lambda folder, times=times: _repeat_examples(folder, times)))
        yield f"10 results of {26_488 * times:,} examples: {measure(*tree.run, '--no-prefect', before=tree.reset)}"


def _write_clutter(folder: Path) -> None:
    for number in range(100_000):
        file = folder / f"runs/annotations/{number // 500}/{number}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"image": f"{number}.jpg", "objects": [{"name": "mug", "bbox": [1, 2, 30, 40]}]}))
    shutil.copytree(Tree.simulated("--runs", 2, "--shrink", 100).runs, folder / "runs/runs")


def clutter() -> Iterator[str]:
    root, data = generated("clutter", _write_clutter) / "runs", Tree.simulated("--runs", 2, "--shrink", 100).data
    shutil.rmtree(root / ".vlm-rescore", ignore_errors=True)
    command = (*PRODUCT, "run", "--runs-root", root, "--dataset-root", data, "--no-prefect")
    yield f"100,000 other JSON files, first run: {measure(*command, times=1)}; unchanged: {measure(*command)}"
    with mock.patch.object(LocalDisk, "cat_file", autospec=True, side_effect=LocalDisk.cat_file) as read:
        vlm_rescore.run(root, data, no_prefect=True)
    opened = [call.args[1] for call in read.call_args_list if ".vlm-rescore" not in call.args[1]]
    yield f"files that an unchanged night opens outside the store: {len(opened)}"


def _repeat_examples(folder: Path, times: int) -> None:
    def repeat(source: Path, target: Path, **options: Any) -> None:
        rows = json.loads(source.read_bytes())
        target.write_text(
            json.dumps({str(int(key) ^ n): row for n in range(times) for key, row in rows.items()}, **options)
        )

    source, tree = Tree.simulated(*HUNDRED), Tree(folder)
    (tree.data / "datasets/refcoco").mkdir(parents=True)
    (tree.data / "download").symlink_to(source.data / "download")
    repeat(source.data / "datasets/refcoco/metadata-full.json", tree.data / "datasets/refcoco/metadata-full.json")
    run = min(source.runs.glob("*clip*"))
    shutil.copytree(run, tree.runs / "0", ignore=shutil.ignore_patterns("ocid*", "metrics*", "image_transform.json"))
    for rank in tree.runs.rglob("results+rank-*.json"):
        repeat(rank, rank, indent=2)
    for copy in range(1, 10):
        shutil.copytree(tree.runs / "0", tree.runs / str(copy), copy_function=os.link)


def discovery() -> Iterator[str]:
    root, inside = locate(str(Tree.simulated(*TWO_THOUSAND_SMALL).runs)), threading.local()

    def slowed(call: Callable[..., Any]) -> Callable[..., Any]:
        """Each call to the file system takes 20 ms more. A listing is one call, though it stats its entries."""

        def slow(*arguments: Any, **options: Any) -> Any:
            if getattr(inside, "call", False):
                return call(*arguments, **options)
            time.sleep(0.02)
            with mock.patch.object(inside, "call", True, create=True):
                return call(*arguments, **options)

        return slow

    seconds = {}
    calls = {name: slowed(getattr(LocalDisk, name)) for name in ("ls", "info", "cat_file")}
    for threads in (concurrency.IO_THREADS, 1):
        with mock.patch.multiple(LocalDisk, **calls), mock.patch.object(concurrency, "IO_THREADS", threads):
            began = time.perf_counter()
            assert len(discover(Batch(roots=[root])).results) == 2000
            seconds[threads] = time.perf_counter() - began
    ours, serial = seconds.values()
    yield f"1,000 runs at 20 ms a call: {ours:.1f} s; a serial walk {serial:.0f} s: {serial / ours:.0f} times faster"
