import io
import os
import pickle
import re
import shutil
import zipfile

import numpy as np
import pytest

from conftest import FIXTURES
from lab import cli, get, put, snapshot, summary_of
from vlm_rescore.benchmarks.sherlock.validation import LENGTHS
from vlm_rescore.core.warnings.benchmarks import TiedAssignments


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def write_key(folder, name, key):
    place = folder / f"val_{name.partition('_')[0]}"
    put(place / f"val_{name}_answer_key.json", key)
    put(place / f"val_{name}_instance_ids.json", sorted(key))


@pytest.fixture
def truth(tmp_path):
    """Three instances, whose ids sort row by row."""
    write_key(tmp_path / "truth", "retrieval_0", {a + b: [a, b] for a in "cab" for b in "bca"})
    return tmp_path / "truth"


def test_the_official_scores_from_a_folder_a_zip_and_json(tmp_path):
    data = FIXTURES / "sherlock"
    folder = data / "validation_set_predictions"
    found = summary_of("sherlock", folder, "--truth", data)
    printed = {key: re.findall(r"-?\d+\.\d+", " ".join(lines)) for key, lines in get(data / "expected.json").items()}
    del printed["comparison"][2]  # the random baseline
    names = {"localization": "gt_bbox auto_bbox oracle_bbox", "comparison": "human model oracle"}
    for task, figures in printed.items():
        for name, figure in zip(names.get(task, "im2txt txt2im p_at_1").split(), figures, strict=True):
            assert f"{found[f'{task}/{name}']:.{len(figure.partition('.')[2])}f}" == figure
    assert found["retrieval/im2txt"] == pytest.approx((4.250 + 4.988) / 2, abs=1e-3)

    archive = shutil.make_archive(tmp_path / "all", "zip", data, folder.name)
    assert summary_of("sherlock", archive, "--truth", data) == found
    ids = get(data / "val_comparison/val_comparison_instance_ids.json")
    by_id = dict(reversed(list(zip(ids, np.load(folder / "comparison.npy").tolist(), strict=True))))
    alone = summary_of("sherlock", put(tmp_path / "comparison.json", by_id), "--truth", data)
    assert alone["comparison/model"] == found["comparison/model"]


def test_constant_scores_localize_no_better_than_chance(tmp_path):
    key = {
        f"{image}-{inst}{box}": {"type": "gt", "image": str(image), "inst_id": str(inst), "bbox_idx": box}
        | {"correct": inst == box}
        for image in range(200)
        for inst in range(4)
        for box in range(4)
    }
    key["auto"] = {"type": "auto", "image": "0", "inst_id": "0", "bbox_idx": 0, "IoU": 1}
    write_key(tmp_path / "truth", "localization", key)
    scores = put(tmp_path / "localization.npy", npy(np.zeros(len(key))))
    found = summary_of("sherlock", scores, "--truth", tmp_path / "truth")
    assert found["localization/gt_bbox"] == pytest.approx(25, abs=5)


def test_some_of_the_retrieval_splits_are_not_shown_as_the_whole(lab):
    shutil.copytree(FIXTURES / "sherlock", lab.data / "datasets/sherlock")
    for run in ("whole", "part"):
        shutil.copytree(FIXTURES / "sherlock/validation_set_predictions", lab.runs / run / "validation_set_predictions")
    (lab.runs / "part/validation_set_predictions/retrieval_1.npy").unlink()
    lab.run()
    rows = lab.compare("--metric", "retrieval/im2txt")
    assert {(row["run"], row["partial"], row["rank_new"]) for row in rows} == {
        ("whole", False, 1),
        ("part", True, None),
    }
    cells = cli("table", "--store", lab.store, "--metric", "retrieval/im2txt", "--format", "json").json
    assert [cell["group"] for cell in cells] == ["whole"]


def test_tied_scores_take_their_average_rank(tmp_path, truth):
    scores = [[5, 5, 0], [1, 9, 1], [7, 0, 2]]
    found = summary_of("sherlock", put(tmp_path / "retrieval_0.npy", npy(np.ravel(scores))), "--truth", truth)
    assert [found[f"retrieval/{key}"] for key in ("im2txt", "txt2im", "p_at_1")] == pytest.approx([1.5, 4 / 3, 100 / 3])


def test_the_first_box_in_the_key_wins_a_tie_and_half_is_not_a_hit(tmp_path, truth):
    ious = {"z": ("x", 0.9), "a": ("x", 0.1), "b": ("y", 0.5)}
    key = {
        name: {"type": "auto", "image": "i", "inst_id": inst, "bbox_idx": 0, "IoU": iou}
        for name, (inst, iou) in ious.items()
    }
    write_key(truth, "localization", key)
    found = summary_of("sherlock", put(tmp_path / "localization.npy", npy(np.ones(3))), "--truth", truth)
    assert found == {"localization/gt_bbox": None, "localization/auto_bbox": 50, "localization/oracle_bbox": 50}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("retrieval_0.npy", npy(np.ones(8)), "wrong length"),
        ("retrieval_0.npy", npy(np.full(9, np.nan)), "NaN scores"),
        ("retrieval_0.npy", npy(np.array([{}] * 9)), "pickled array"),
        ("retrieval_0.npy", pickle.dumps([1.0] * 9), "not an array"),
        ("retrieval_0.npy", npy(np.ones(9))[:-3], "truncated .npy"),
        ("retrieval_0.json", b'{"zz": 1}', "unknown ids"),
        ("retrieval_0.json", b'{"aa": 1}', "missing ids"),
        ("retrieval_1.npy", npy(np.ones(9)), "no truth"),
        ("predictions.zip", b"PK", "damaged zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, truth, name, content, cause):
    done = cli("score", "sherlock", put(tmp_path / name, content), "--truth", truth)
    assert done.code == 1
    assert done.causes == [cause]


@pytest.mark.parametrize("command", ["score", "validate"])
def test_hostile_zips(tmp_path, truth, command):
    archives = [
        ("unsafe zip", {"../retrieval_0.npy": b""}),
        ("unsafe zip", {"val/retrieval_0.npy": b"", "val\\retrieval_0.npy": b""}),
        ("zip expands too far", {"retrieval_0.npy": bytes(260 * 2**20)}),
    ]
    for cause, members in archives:
        done = cli(command, "sherlock", zipped(tmp_path / "a.zip", members), "--truth", truth)
        assert done.code == 1
        assert done.causes == [cause]


def test_validation_lists_every_fault(tmp_path):
    sound = {name: npy(np.zeros(length, np.float32)) for name, length in LENGTHS.items()}
    good = zipped(
        tmp_path / "test_set_predictions.zip", {f"test_set_predictions/{name}": data for name, data in sound.items()}
    )
    assert cli("validate", "sherlock", good).code == 0
    del sound["retrieval_22.npy"]
    sound |= {
        "comparison.npy": npy(np.full(4718, np.nan, np.float16)),
        "localization.npy": npy(np.array([{}])),
        "notes.txt": b"",
    }
    bad = zipped(
        tmp_path / "test_set_submission.zip", {f"test_set_submission/{name}": data for name, data in sound.items()}
    )
    done = cli("validate", "sherlock", bad)
    assert done.code == 1
    faults = (
        "8 faults",
        "wrongly says test_set_submission",
        "wrongly says 22",
        "float16",
        "4,719",
        "NaN",
        "pickled",
        "notes.txt",
    )
    assert [fault for fault in faults if fault not in done] == []


@pytest.mark.parametrize(
    ("scores", "bounds"),
    [
        ([0, 0, 0, 0], (0, 100)),
        ([1, 2, 3, 4], (0, 100)),  # no two are equal, but 1 + 4 is 2 + 3
        ([5, 1, 1, 5], None),  # ties that decide nothing
    ],
)
def test_ties_that_decide_the_assignment_are_warned_of(tmp_path, truth, scores, bounds):
    key = {
        f"{inst}{box}": {"type": "gt", "image": "i", "inst_id": str(inst), "bbox_idx": box, "correct": inst == box}
        for inst in range(2)
        for box in range(2)
    }
    write_key(truth, "localization", key)
    done = cli("score", "sherlock", put(tmp_path / "localization.npy", npy(np.array(scores))), "--truth", truth)
    assert done.code == 0
    assert done.noted(TiedAssignments) == ([TiedAssignments(1, *bounds)] if bounds else [])


@pytest.fixture
def submission(tmp_path):
    """Test-set scores as a lab's script might leave them."""
    for name, length in LENGTHS.items():
        if not name.startswith("retrieval"):
            put(tmp_path / "scores" / name, npy((np.arange(length) % 7).astype(np.float16)[:, None]))
    put(tmp_path / "scores/notes.txt", b"")
    return tmp_path / "scores"


def test_pack_gives_the_same_valid_bytes_each_time(tmp_path, submission):
    first, second = (tmp_path / folder / "test_set_predictions.zip" for folder in "ab")
    assert cli("validate", "sherlock", submission).code == 0
    assert "Left out: notes.txt" in cli("pack", "sherlock", submission, "--out", first)
    os.utime(submission / "comparison.npy", (0, 0))
    cli("pack", "sherlock", submission, "--out", second)
    assert first.read_bytes() == second.read_bytes()
    assert cli("validate", "sherlock", first).code == 0
    with zipfile.ZipFile(first) as archive:
        assert archive.namelist() == [f"test_set_predictions/{task}.npy" for task in ("comparison", "localization")]
        scores = np.load(archive.open("test_set_predictions/comparison.npy"))
    assert (scores.dtype, scores.tolist()) == (np.float32, [number % 7 for number in range(4719)])


def test_pack_lists_every_fault_and_writes_nothing(tmp_path, submission):
    put(submission / "comparison.npy", npy(np.full(4718, np.nan)))
    put(submission / "retrieval_0.json", {"id": 1})
    put(submission / "localization.json", {"id": 1})
    out = put(tmp_path / "upload.zip", b"the last submission")
    before = snapshot(tmp_path)
    done = cli("pack", "sherlock", submission, "--out", out)
    faults = ("6 faults", "keep one", "named upload.zip", "all 23 splits", "4,719", "NaN", "folder as --truth")
    assert (done.code, [fault for fault in faults if fault not in done]) == (1, [])
    assert snapshot(tmp_path) == before
    assert "5 faults" in cli("validate", "sherlock", submission)


def test_a_packed_validation_set_scores_as_its_folder_does(tmp_path):
    data, out = FIXTURES / "sherlock", tmp_path / "packed.zip"
    folder = shutil.copytree(data / "validation_set_predictions", tmp_path / "scores")
    ids = get(data / "val_retrieval/val_retrieval_1_instance_ids.json")
    by_id = list(zip(ids, np.load(folder / "retrieval_1.npy").tolist(), strict=True))
    (folder / "retrieval_1.npy").unlink()
    put(folder / "retrieval_1.json", dict(by_id[:0:-1]) | {"other": 1})
    done = cli("pack", "sherlock", folder, "--out", out, "--truth", data)
    assert ("other; and these are missing: " + ids[0] in done, out.exists()) == (True, False)
    put(folder / "retrieval_1.json", dict(by_id[::-1]))
    assert cli("pack", "sherlock", folder, "--out", out, "--truth", data).code == 0
    expected = summary_of("sherlock", data / "validation_set_predictions", "--truth", data)
    assert summary_of("sherlock", out, "--truth", data) == expected
