"""Nothing is skipped or stale in silence, and no single file stops a batch."""

import hashlib
import io
import json
import os
import re
import shutil
import signal
import stat
import sys
import zipfile

import psutil
import pytest
from fsspec.implementations.local import LocalFileSystem
from PIL import Image

from conftest import eventually
from lab import accuracy, as_an_ordinary_user, cli, cli_process, editing, get, metrics, put, snapshot
from vlm_rescore.benchmarks.localization.benchmark import Localization
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.cli import main
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.warnings.discovery import MisplacedRankFiles, OutOfReach, UnreadableFile
from vlm_rescore.core.warnings.published import FilesMayNotMatch
from vlm_rescore.harnesses import vlm_evaluation
from vlm_rescore.storage.credentials import split_url
from vlm_rescore.storage.local_disk import LocalDisk

RESULT = "refcoco-full/refcoco/refcoco-full/model"


def test_evaluated_checkpoints_are_found_and_named_with_their_step(lab):
    places = [
        "eval_results/checkpoint-500",
        "eval_results/global_step1000",
        "eval_results/ckpt",
        "checkpoint-250/eval_results/latest",
    ]
    for place in places:
        lab.add("run", folder=lab.runs / "run" / place / RESULT)
    put(lab.runs / "run/checkpoint-250/config.json", {"model_type": "llama"})
    lab.add("two\nlines")
    lab.add("hidden", folder=lab.runs / "hidden/wandb/eval_results/x" / RESULT)
    lab.add("stray", folder=lab.runs / "stray/refcoco-results")
    done = lab.run()
    assert {(row["run"], row["step"], row["new"]) for row in lab.compare()} == {
        ("run/checkpoint-500", 500, 0.75),
        ("run/global_step1000", 1000, 0.75),
        ("run/checkpoint-250", 250, 0.75),
        ("run", None, 0.75),
        ("two\nlines", None, 0.75),
    }
    assert [note.folder for note in done.noted(MisplacedRankFiles)] == [f"{lab.runs}/stray/refcoco-results"]
    assert f"Not searched: 1 folder of logs or caches, such as {lab.runs}/hidden/wandb" in done
    assert "1 result" in lab.run("--try-one", "run/checkpoint-500")


def test_links_as_sftp_lists_them(lab, monkeypatch):
    lab.add("../outside/run")
    (lab.runs / "linked").symlink_to("../outside/run")
    listed = LocalFileSystem().ls

    def as_sftp(self, path, **options):
        return [{**e, "islink": None, "type": "link"} if e["islink"] else e for e in listed(path, **options)]

    monkeypatch.setattr(LocalDisk, "ls", as_sftp)
    assert lab.run().states == {"scored": 1}


def swap_the_subsets(lab):
    with editing(lab.metadata()) as entries:
        for number, entry in enumerate(entries.values()):
            entry["refer_dataset"] = "RefCOCO" if number < 90 else "RefCOCOg"


def make_images_square(lab):
    for image in (lab.data / "download/refcoco").iterdir():
        Image.new("1", (500, 500)).save(image)


@pytest.mark.parametrize("flags", [(), ("--store-only",)])
def test_our_metadata_follows_its_inputs(lab, flags):
    folder = lab.add("run")
    lab.run()
    swap_the_subsets(lab)
    assert lab.run(*flags).states == {"scored": 1}
    assert {row["metric"]: row["new"] for row in lab.compare()} == {"accuracy__RefCOCO": 1, "accuracy__RefCOCOg": 0}
    make_images_square(lab)
    alone = cli("score", "refcoco", folder, "--truth", lab.data, "--format", "json").json
    assert alone["summary"] == alone["old_summary"]  # on a square image, padding changes nothing
    assert lab.plan(*flags)["run"][0] == "stale"
    assert lab.run(*flags).states == {"scored": 1}
    assert {row["delta"] for row in lab.compare()} == {0}
    assert lab.run(*flags).states == {"current": 1}
    shutil.rmtree(lab.data / "download")
    assert flags or "1 current" in lab.run()


@pytest.mark.parametrize(
    ("change", "fault"), [(swap_the_subsets, "a different subset"), (make_images_square, "a size that differs")]
)
def test_anyone_elses_metadata_is_checked_and_never_replaced(lab, change, fault):
    lab.add("run")
    lab.run()
    v2 = lab.metadata(name="metadata-full-v2.json")
    theirs = put(v2, get(v2)).read_bytes()
    assert lab.run().code == 0
    change(lab)
    done = lab.run()
    assert (done.code, fault in done, v2.read_bytes()) == (1, True, theirs)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_pin_that_is_edited_during_a_batch(lab, monkeypatch, moment):
    folder, load = lab.add("run"), Localization.load

    def pin(frame):
        put(lab.runs / "run/rescore_pin.json", json.dumps({"frame": frame}).ljust(30).encode())

    def edited(self, result):
        moment == "before" and pin("letterbox")
        loaded = load(self, result)
        moment == "after" and pin("letterbox")
        return loaded

    pin("resize-naive")
    with monkeypatch.context() as patch:
        patch.setattr(Localization, "load", edited)
        lab.run()
    assert lab.run().code == 0
    assert (accuracy(folder), metrics(folder)["provenance"]["frame"]) == (0.75, "letterbox")


def test_out_of_reach_is_not_gone(lab):
    pinned = lab.add("pinned", "resize-naive", answers_in="letterbox")
    lab.add("../volume/run")
    put(lab.root / "volume/pin.json", {"frame": "letterbox"})
    (lab.runs / "pinned/rescore_pin.json").symlink_to(lab.root / "volume/pin.json")
    (lab.runs / "linked").symlink_to(lab.root / "volume/run")
    lab.run()
    (lab.root / "volume").rename(lab.root / "unmounted")
    done = lab.run()
    assert done.causes == ["out of reach"]
    assert [title.partition("/")[0] for title in done.noted(OutOfReach)[0].results] == ["linked"]
    assert {(row["run"], row["state"], row["new"]) for row in lab.compare()} == {
        ("pinned", "blocked", 0.75),
        ("linked", "scored", 0.75),
    }
    assert accuracy(pinned) == 0.75

    for name in ("pinned", "linked"):
        (lab.runs / name).rename(lab.root / name)
    assert lab.run().code == 1
    assert "vanished" not in {row["state"] for row in lab.compare()}


def test_rank_files_of_two_evaluations(lab):
    folder = lab.add("run")
    os.utime(folder / "results+rank-1.json", (1e9, 1e9))
    assert lab.run().noted(FilesMayNotMatch)
    put(folder / "metrics.json", {"summary": metrics(folder)["old_summary"]})
    assert lab.run().states == {"scored": 1}
    put(folder / "metrics.json", {"summary": {"accuracy__RefCOCO": 0.123}})
    assert lab.run().causes == [Cause.TWO_EVALUATIONS]
    (folder / "results+rank-1.json").touch()
    assert lab.run().states == {"scored": 1}


def test_a_blocked_results_metrics_file_says_so_and_it_is_not_read_again(lab, monkeypatch):
    folder = lab.add("run")
    lab.run()
    sound = (folder / "metrics_v2.json").read_bytes()
    for policy in ("pad", "other"):
        lab.config("run", policy)
        lab.run()
        assert metrics(folder) == {
            "stale": f"unknown policy: config.json: the policy is '{policy}'",
            **json.loads(sound),
        }
    with monkeypatch.context() as patch:
        patch.delattr(vlm_evaluation, "merge")
        assert "the policy is 'other'" in lab.run()
    lab.config("run", "letterbox")
    lab.run()
    assert (folder / "metrics_v2.json").read_bytes() == sound


def test_score_says_why_there_is_no_frame(lab):
    folder = lab.add("run")
    put(lab.runs / "run/config.json", b'{"image_resize_strategy": "letterbox",}')
    done = cli("score", "refcoco", folder, "--truth", lab.data)
    assert (done.code, f"malformed JSON: {lab.runs}/run/config.json" in done, "--frame letterbox" in done) == (
        1,
        True,
        True,
    )


def test_options_in_a_url_have_their_types():
    options = split_url("s3://lab/runs?anon=false&use_ssl=True&port=22&secret=0123")[1]
    assert options == {"anon": False, "use_ssl": True, "port": 22, "secret": "0123"}


def test_other_peoples_broken_files_stop_nothing_else(lab):
    lab.add("good"), lab.add("bad")
    put(lab.runs / "bad/config.yaml", b'lr: !!float ""')
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "a")
    data = bytearray(stream.getvalue())
    data[data.index(b"PK\x01\x02") + 6] = 0xFF  # the version that it needs
    put(lab.runs / "good/old_predictions.zip", bytes(data))
    done = lab.run()
    assert (done.states, done.causes) == ({"scored": 1, "blocked": 1}, ["malformed YAML"])
    assert [note.file for note in done.noted(UnreadableFile)] == [f"{lab.runs}/good/old_predictions.zip"]


@pytest.mark.parametrize("step", ["find", "truth", "run_files", "backfill", "metadata", "load", "published"])
def test_an_unexpected_error_in_any_step_stops_only_what_it_concerns(lab, monkeypatch, capsys, step):
    good = lab.add("good")
    lab.add("bad", family="ocid-ref")
    benchmark = BENCHMARKS["ocid-ref"]
    original = getattr(benchmark, step)

    def broken(subject, *more):
        if step != "find" or "bad" in str(subject.at):
            raise ZeroDivisionError("injected")
        return original(subject, *more)

    monkeypatch.setattr(benchmark, step, broken)
    main(["run", *map(str, lab.roots), "--no-prefect"])
    assert "ZeroDivisionError" in capsys.readouterr().out
    assert accuracy(good) == 0.75


def hang_an_image(lab):
    image = lab.data / "download/ocid-ref/3.png"
    image.unlink()
    os.mkfifo(image)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_read_that_hangs_times_out(lab, workers):
    lab.add("a"), lab.add("b"), lab.add("hung", family="ocid-ref")
    hang_an_image(lab)
    done = cli_process("run", *lab.roots, "--no-prefect", "--workers", workers, "--timeout", 10)
    assert all(text in done for text in ("2 scored, 1 failed", "timed out", "--timeout"))


@pytest.mark.slow
def test_a_stopped_worker_is_replaced(lab, background):
    for name in "abcd":
        lab.add(name)
    batch = background(
        sys.executable, "-m", "vlm_rescore", "run", *lab.roots, "--no-prefect", "--workers", 2, "--timeout", 10
    )
    eventually(lambda: psutil.Process(batch.pid).children())[0].suspend()
    assert batch.wait(120) == 0, batch.log.read_text()


HANG_ON_THE_LAST = """
import sys, threading
from vlm_rescore.cli import main
from vlm_rescore.tasks import record
record.CHECKPOINT_SECONDS = float(sys.argv[1])
sys.addaudithook(lambda event, args: event == "open" and "/last/" in str(args[0]) and "rank" in str(args[0])
    and (print("stuck", flush=True) or threading.Event().wait()))
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(("how", "seconds"), [(signal.SIGTERM, 999), (signal.SIGKILL, 0.1)])
def test_a_stalled_batch_ends_when_told_and_keeps_its_progress(lab, background, how, seconds):
    lab.add("first"), lab.add("last")
    batch = background(
        sys.executable, "-c", HANG_ON_THE_LAST, seconds, "run", *lab.roots, "--no-prefect", "--workers", 1
    )
    eventually(lambda: "stuck" in batch.log.read_text() and (seconds > 1 or list(lab.store.glob("outcomes/*.parquet"))))
    batch.send_signal(how)
    assert batch.wait(30) != 0
    assert lab.run().states == {"scored": 1, "current": 1}


def test_store_only_scores_what_it_may_not_write(lab):
    folder, lab.store = lab.add("run"), lab.root / "store"
    folders = [path for root in (lab.runs, lab.data) for path in root.rglob("*") if path.is_dir()]
    before = snapshot(lab.runs, times=True), snapshot(lab.data, times=True)
    for path in folders:
        path.chmod(0o555)
    command = "run", *lab.roots, "--no-prefect", "--store", lab.store
    refused, done = (cli_process(*command, *more, prefix=as_an_ordinary_user()) for more in ([], ["--store-only"]))
    for path in folders:
        path.chmod(0o755)
    assert (refused.code, "use --store-only" in refused, done.code) == (1, True, 0)
    assert {row["new"] for row in lab.compare()} == {0.75}
    assert (snapshot(lab.runs, times=True), snapshot(lab.data, times=True)) == before
    assert lab.run("--store", lab.store, "--store-only").states == {"current": 1}
    assert lab.run("--store", lab.store).states == {"scored": 1}
    assert accuracy(folder) == 0.75


def test_files_in_the_store_take_its_permissions(lab):
    lab.add("run")
    lab.store.mkdir()
    lab.store.chmod(0o2775)
    assert cli_process("run", *lab.roots, "--no-prefect", umask=0o077).code == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in lab.store.rglob("*")} == {0o664, 0o2775}


@pytest.mark.parametrize("closed", [".", "outcomes"])
def test_who_cannot_write_the_store_does_not_touch_the_tree(lab, closed):
    lab.add("run")
    lab.run()
    lab.config("run", "resize-crop")
    before = snapshot(lab.root)
    (lab.store / closed).chmod(0o555)
    done = cli_process("run", *lab.roots, "--no-prefect", prefix=as_an_ordinary_user())
    (lab.store / closed).chmod(0o755)
    assert (done.code, "cannot write in the store" in done, snapshot(lab.root)) == (1, True, before)


def with_no_checksum(body):
    return body


def with_its_checksum_in_blanks(body):
    bits = "".join(f"{byte:08b}" for byte in hashlib.sha256(body).digest()[:8])
    return body + b"\n" + bits.translate({ord("0"): " ", ord("1"): "\t"}).encode() + b"\n"


@pytest.mark.parametrize("as_saved", [with_no_checksum, with_its_checksum_in_blanks])
def test_an_earlier_releases_metadata_is_known_for_ours(lab, as_saved):
    lab.add("run")
    lab.run()
    v2 = lab.metadata(name="metadata-full-v2.json")
    v2.write_bytes(as_saved(re.sub(rb',"vlm_rescore_checksum":"\w+"', b"", v2.read_bytes())))
    lab.run()
    swap_the_subsets(lab)
    assert lab.run().states == {"scored": 1}
