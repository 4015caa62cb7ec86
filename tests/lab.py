"""A small simulated tree whose right scores are known by construction, and ways to run the product on it."""

import base64
import contextlib
import hashlib
import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import zlib
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

from PIL import Image

from vlm_rescore.cli import batch_commands, entry_point, main
from vlm_rescore.core.batches import BatchResult
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.catalog import warning_classes
from vlm_rescore.core.warnings.decoding import ScalesAreMixed

SIZES = [(640, 360), (400, 640), (640, 480), (360, 640)]
SUBSETS = {
    "refcoco": ("refer_dataset", ["RefCOCO", "RefCOCO+"]),
    "ocid-ref": ("clutter_split", ["Minimum Clutter", "Maximum Clutter"]),
}
MISS = "[0.0, 0.0, 0.01, 0.01]"
EXAMPLES = 120


@dataclass
class Done:
    code: int
    out: str
    err: str
    # The records behind what it printed, where it ran in this process.
    batch: BatchResult | None = None
    refusal: Refusal | None = None
    warnings: list = field(default_factory=list)

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def states(self):
        return Counter(outcome.state for outcome in self.batch)

    @property
    def causes(self):
        """Why the command was refused, or why each of its batch's results was."""
        if self.refusal:
            return [self.refusal.cause]
        problems = [*(outcome.problem for outcome in self.batch), *self.batch.problems]
        return [problem.cause for problem in problems if problem]

    def noted(self, kind):
        return [note for note in self.warnings if isinstance(note, kind)]

    def __contains__(self, text):
        """Whether it said `text`, wherever the lines were wrapped."""
        return " ".join(str(text).split()) in " ".join(f"{self.out} {self.err}".split())


def cli(*arguments):
    done, out, err = Done(0, "", ""), io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), recording(done):
        try:
            done.code = main([str(argument) for argument in arguments])
        except SystemExit as leaving:
            done.code = leaving.code
    done.out, done.err = out.getvalue(), err.getvalue()
    assert "unexpected error" not in done, done.out
    return done


@contextlib.contextmanager
def recording(done):
    dispatch = entry_point._dispatch

    def keeping_the_refusal(arguments):
        try:
            return dispatch(arguments)
        except Refusal as refusal:
            done.refusal = refusal
            raise

    with (
        mock.patch.object(entry_point, "_dispatch", keeping_the_refusal),
        mock.patch.object(batch_commands, "_print_summary", wraps=batch_commands._print_summary) as printed,
        recording_warnings(done.warnings),
    ):
        yield
    done.batch = printed.call_args.args[0] if printed.called else None


@contextlib.contextmanager
def recording_warnings(warnings):
    """Append to `warnings` each warning that is turned into its message."""

    def recorded(message_of):
        def record_and_return_message(warning):
            warnings.append(warning)
            return message_of(warning)

        return record_and_return_message

    with contextlib.ExitStack() as patches:
        for classes in warning_classes().values():
            for cls in classes:
                patches.enter_context(mock.patch.object(cls, "__str__", recorded(cls.__str__)))
        yield


def cli_process(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "vlm_rescore", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return Done(done.returncode, done.stdout, done.stderr)


KILL_AT_A_WRITE = """
import itertools, os, signal, sys
from vlm_rescore.cli import main
writes, fsync = itertools.count(1), os.fsync
os.fsync = lambda fd: os.kill(os.getpid(), signal.SIGKILL) if next(writes) == int(sys.argv[1]) else fsync(fd)
main(sys.argv[2:])
"""


def killed_at_a_write(number, lab, *more):
    command = [sys.executable, "-c", KILL_AT_A_WRITE, number, "run", *lab.roots, "--no-prefect", "--workers", 1, *more]
    assert subprocess.run(list(map(str, command)), capture_output=True).returncode == -signal.SIGKILL


def as_an_ordinary_user():
    """A prefix for a command, with which root gives up its right to ignore permissions."""
    if os.geteuid():
        return ()
    assert shutil.which("setpriv"), "as root, this test needs setpriv"
    return "setpriv", "--bounding-set", "-dac_override,-dac_read_search"


def summary_of(*arguments):
    return cli("score", *arguments, "--format", "json").json["summary"]


def put(path, value, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(value if isinstance(value, bytes) else json.dumps(value, **options).encode())
    return path


def get(path):
    return json.loads(path.read_bytes())


@contextlib.contextmanager
def editing(path):
    value = get(path)
    yield value
    put(path, value, indent=2)


def packed_in(report, part):
    packed = re.search(f'id="data-{part}">"(.*?)"<', report.read_text())[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))


def snapshot(root, *, times=False):
    """Every path below `root` with its content's hash."""
    return {
        str(path.relative_to(root)): (
            hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None,
            path.lstat().st_mtime_ns if times else None,
        )
        for path in root.rglob("*")
    }


def in_frame(box, size, frame):
    """A box in fractions of the image, in fractions of a frame: written from the geometry, not from the product."""
    side = {"letterbox": (max(size),) * 2, "resize-crop": (min(size),) * 2, "resize-naive": size}[frame]
    moved = [0.5 + (edge - 0.5) * size[axis % 2] / side[axis % 2] for axis, edge in enumerate(box)]
    return [round(min(1.0, max(0.0, edge)), 4) for edge in moved]


class Lab:
    def __init__(self, root):
        self.root, self.runs, self.data = root, root / "runs", root / "data"
        self.store, self.entries = self.runs / ".vlm-rescore", {}
        self.runs.mkdir()
        self.data.mkdir()

    def dataset(self, family="refcoco"):
        if family not in self.entries:
            rng, (key, subsets), entries = random.Random(family), SUBSETS[family], {}
            for index in range(EXAMPLES):
                picture = f"download/{family}/{index // 4}.png"
                if index % 4 == 0:
                    (self.data / picture).parent.mkdir(parents=True, exist_ok=True)
                    Image.new("1", SIZES[index // 4 % 4]).save(self.data / picture)
                left, top = round(rng.uniform(0.25, 0.6), 2), round(rng.uniform(0.25, 0.6), 2)
                example_id = rng.getrandbits(64) - 2**63
                entries[str(example_id)] = {
                    "example_id": example_id,
                    "ref_expression": f"café {index}",
                    "img_path": picture,
                    "bbox": [left, top, round(left + 0.12, 2), round(top + 0.12, 2)],
                    key: subsets[index % 2],
                }
            self.entries[family] = entries
            put(self.metadata(family), entries)
        return self.entries[family]

    def metadata(self, family="refcoco", name="metadata-full.json"):
        return self.data / "datasets" / family / name

    def config(self, run, policy, **more):
        model = {"model_id": f"{run}-model", "vision_backbone_id": "clip-vit-l-336px", "image_resize_strategy": policy}
        return put(self.runs / run / "config.json", {"model": model | more, "run_id": run}, indent=2)

    def add(self, run, policy="letterbox", *, answers_in=None, right=90, family="refcoco", folder=None, keep=None):
        """A result whose first `right` answers are exact in the frame `answers_in`, and whose others miss."""
        if policy:
            self.config(run, policy)
        dataset = f"{family}-{'slim' if keep else 'full'}"
        folder = folder or self.runs / run / f"eval_results/latest/{dataset}/{family}/{dataset}/model"
        rows = {}
        for index, (key, entry) in enumerate(list(self.dataset(family).items())[:keep]):
            box = in_frame(entry["bbox"], SIZES[index // 4 % 4], answers_in or policy or "letterbox")
            rows[key] = {
                "example_id": entry["example_id"],
                "ref_exp": entry["ref_expression"],
                "model_output": str(box) if index < right else MISS,
                "ground_truth_bbox": entry["bbox"],
            }
        for rank in range(2):
            put(folder / f"results+rank-{rank}.json", dict(list(rows.items())[rank::2]), indent=2)
        return folder

    @property
    def roots(self):
        return "--runs-root", self.runs, "--dataset-root", self.data

    def run(self, *more):
        return cli("run", *self.roots, "--no-prefect", "--workers", 1, *more)

    def compare(self, *more):
        return cli("compare", "--store", self.store, "--format", "json", *more).json

    def audit(self):
        return {row["run"]: row for row in cli("audit", "--store", self.store, "--format", "json").json}

    def plan(self, *more):
        """Each run's state and reason, from a dry run."""
        lines = [line.split(maxsplit=1) for line in self.run("--dry-run", *more).out.split("\n\n")[0].splitlines()]
        return {rest.partition("/")[0].partition(":")[0]: (state, rest.partition(": ")[2]) for state, rest in lines}


def metrics(folder):
    return get(folder / "metrics_v2.json")


def accuracy(folder):
    """The one value that all of a `Lab` result's subsets share."""
    (value,) = set(metrics(folder)["summary"].values())
    return value


def unpacked(shared, name, folder):
    with tarfile.open(shared / "data" / name) as archive:
        archive.extractall(folder, filter="data")
    return folder


def unpack_logs(shared, folder):
    return next(unpacked(shared, "harness-logs.tar.gz", folder).rglob("expected.json")).parent


def classification(right):
    """The rows of a LAVIS result."""
    return [{"instance_id": number, "prediction": int(number >= right), "target": 0} for number in range(10)]


def run_tree(tree, *more):
    """A batch on what `simulated_tree` wrote."""
    roots = "--runs-root", tree / "vlm_runs", "--dataset-root", tree / "vlm_eval_data"
    return cli("run", *roots, "--no-prefect", *more)


def assert_read_as(table, flags, accuracy, verdict, suggested):
    done = cli("score", "boxes", table, *flags.split(), "--format", "json")
    got = done.json
    assert accuracy in (None, round(100 * got["summary"]["accuracy"], 1))
    assert got["audit"]["verdict"] == verdict
    assert suggested is None or suggested in [value for key, value in got["audit"].items() if key.startswith("best")]
    assert (ScalesAreMixed(40, 80) in done.warnings) == (suggested == "internvl")
