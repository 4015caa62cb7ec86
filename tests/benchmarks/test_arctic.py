import io
import os
import shutil
import zipfile

import numpy as np
import pytest

from arctic_scene import perfect, still_scene, write_data, write_sequence
from conftest import FIXTURES, need_module
from lab import cli, cli_process, get, summary_of
from vlm_rescore.benchmarks.arctic.geometry import distances_both_ways
from vlm_rescore.benchmarks.arctic.metrics import contact_windows
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.warnings.benchmarks import OtherSequences

FRAMES = 20
TAKE = "s01_box_use_01"


@pytest.fixture
def data(tmp_path):
    need_module("torch")
    rng, splits = np.random.default_rng(0), {"val": ["s01/box_use_01"], "test": ["s01/box_use_01", "s02/box_use_01"]}
    write_data(tmp_path / "truth", rng.uniform(-40, 40, (400, 3)), {"p1": splits, "p2": splits}, rng)
    return tmp_path / "truth"


@pytest.fixture
def targets():
    targets = still_scene(FRAMES, np.random.default_rng(1))
    targets["targets.object.cam_t"][-2:] += 1  # contact must end before the sequence does
    return targets


def score(data, arrays):
    write_sequence(data.parent / f"eval/{TAKE}_0", arrays)
    return summary_of("arctic", data.parent / "eval", "--truth", data)


@pytest.mark.parametrize("task", ["pose", "field"])
def test_the_official_scores(task):
    need_module("torch")
    logs = FIXTURES / "arctic/logs" / task
    found = summary_of("arctic", logs / "eval", "--truth", FIXTURES / "arctic/data")
    assert found == pytest.approx(get(logs / "results/agg_metrics_val_p2.json"), rel=1e-4)


def test_perfect_predictions(data, targets):
    found = score(data, targets | perfect(targets))
    assert found.pop("success_rate/0.05") == 100
    assert 0 < found.pop("cdev/ho") <= 3  # a distance, and not an error: the true gap is up to 3 mm
    assert found == pytest.approx(dict.fromkeys(found, 0), abs=1e-6)
    assert len(found) == 7


def test_known_errors(data, targets):
    guess = perfect(targets)
    guess["pred.mano.cam_t.r"][:, 0] += 0.001 * np.arange(FRAMES)  # the right hand slides 1 mm a frame
    guess["pred.mano.cam_t.l"][:] += 1
    targets["targets.left_valid"][:] = 0
    found = score(data, targets | guess)
    assert (found["mdev/h"], found["mrrpe/r/o"], found["mrrpe/r/l"]) == pytest.approx((1, 9.5, None))
    assert found["mpjpe/ra/h"] == pytest.approx(0, abs=1e-6)


def test_no_contact_and_no_valid_frame(data, targets):
    targets["targets.object.cam_t"] += 5
    fields = {f"pred.dist.{way}": np.full((FRAMES, 778), 0.09) for way in ("ro", "lo", "or", "ol")}
    found = score(data, targets | perfect(targets) | fields)
    assert (found["cdev/ho"], found["mdev/h"], found["aae"]) == (None, None, 0)
    assert (found["avg/ho"], found["avg/oh"], found["acc/oh"]) == pytest.approx((10, 10, 0))  # true fields stop at 0.1
    targets["targets.is_valid"][:] = 0
    assert score(data, targets) == dict.fromkeys(found)


def windows(start, stop, path=lambda step: 0):
    """One hand vertex in contact for those of 40 frames, over a row of object vertices 1 mm apart."""
    distances, nearest = np.full((40, 1), 0.003), np.zeros((40, 1), int)
    distances[start:stop], nearest[start:stop, 0] = 0.001, [path(step) for step in range(stop - start)]
    found = contact_windows(distances, nearest, np.outer(np.arange(99), [0.001, 0, 0]))
    return [(vertex, span.start, span.stop) for _, vertex, span in found]


def test_contact_windows():
    assert windows(5, 19) == []
    assert windows(5, 20) == [(0, 5, 20)]
    assert windows(0, 15) == [(0, 0, 15)]
    assert windows(20, 39) == [(0, 20, 39)]
    assert windows(20, 40) == []
    assert windows(5, 21, lambda step: 3 if step < 8 else 2) == [(2, 5, 21)]
    assert windows(5, 25, lambda step: step) == []


def test_only_the_first_15_frames_lose_their_upper_triangle():
    # One stray frame, d mm off, in 30: 780 cells remain, of which it is in 44 if early and in 58 if late.
    assert windows(0, 30, lambda step: 45 * (step == 3)) == [(0, 0, 30)]
    assert windows(0, 30, lambda step: 45 * (step == 20)) == []


def test_fields_agree_with_brute_force():
    from scipy.spatial.distance import cdist

    a, b = np.random.default_rng(2).uniform(0.5, 0.9, (2, 3, 70, 3))
    apart = np.minimum([cdist(here, there) for here, there in zip(a, b, strict=True)], 0.1)
    from_a, from_b = distances_both_ways(a, b, 0.1)
    assert from_a == pytest.approx(apart.min(axis=2), abs=2e-6)
    assert from_b == pytest.approx(apart.min(axis=1), abs=2e-6)


def test_p1_reads_all_eight_views(data, targets):
    for view in range(1, 9):
        guess = perfect(targets)
        guess["pred.object.radian"] += np.radians(view)
        write_sequence(data.parent / f"eval/{TAKE}_{view}", targets | guess)
    assert summary_of("arctic", data.parent / "eval", "--truth", data)["aae"] == pytest.approx(4.5)
    shutil.rmtree(data.parent / f"eval/{TAKE}_8")
    assert cli("score", "arctic", data.parent / "eval", "--truth", data).causes == ["missing sequences"]


class Payload:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def test_a_pt_file_with_other_objects_is_refused_and_not_run(data, targets):
    marker = data.parent / "marker"
    for value in (Payload(marker), {"a": 1}):
        write_sequence(data.parent / f"eval/{TAKE}_0", targets | perfect(targets) | {"pred.object.rot": value})
        done = cli("score", "arctic", data.parent / "eval", "--truth", data)
        assert done.code == 1
        assert done.causes == [Cause.UNSAFE_PT]
    assert not marker.exists()


def test_validation_lists_every_fault(data, targets, tmp_path):
    def validate(task, *more):
        return cli("validate", "arctic", shutil.make_archive(tmp_path / "upload", "zip", tmp_path, task), *more)

    guess = {key: value.astype(np.float16) for key, value in perfect(targets).items()}
    write_sequence(tmp_path / f"pose_p2_test/eval/{TAKE}_0", guess)
    assert validate("pose_p2_test").code == 0
    assert "s02/box_use_01: this sequence of protocol_p2.json is missing" in validate("pose_p2_test", "--truth", data)

    del guess["pred.object.rot"]
    guess["pred.mano.pose.l"] *= 2
    guess["pred.mano.cam_t.r"][3] = np.inf
    guess |= {"pred.mano.beta.r": np.zeros((FRAMES, 9)), "pred.object.radian": np.zeros(5)}
    guess["meta_info.imgname"] = [f"s01/other/1/{frame}.jpg" for frame in range(FRAMES)]
    write_sequence(tmp_path / f"poses/eval/{TAKE}_1", guess)
    done = validate("poses")
    assert done.code == 1
    faults = (
        "8 faults",
        "the task's name",
        "views [1]",
        "rot.pt: it is missing",
        "not rotations",
        "3 values are NaN",
        "(n, 10)",
        "has 5 frames",
        "do not end in s01/box_use_01/1/",
    )
    assert [fault for fault in faults if fault not in done] == []


def test_only_the_splits_sequences_are_scored(data, targets):
    write_sequence(data.parent / "eval/s07_box_grab_01_0", targets | {"pred.feat_vec": np.zeros((FRAMES, 8))})
    assert cli("score", "arctic", data.parent / "eval", "--truth", data).causes == ["no predictions"]
    guess = perfect(targets)
    guess["pred.object.radian"] += np.radians(4)
    assert score(data, targets | guess)["aae"] == pytest.approx(4)
    write_sequence(data.parent / "eval/s02_box_use_01_0", perfect(targets))
    done = cli("score", "arctic", data.parent / "eval", "--truth", data, "--format", "json")
    assert done.json["summary"]["aae"] == pytest.approx(4)
    assert done.warnings == [OtherSequences("val_p2", ["s02_box_use_01_0"])]


def test_pack_picks_the_submission_out_of_the_folder(data, targets, tmp_path):
    import torch

    guess, folder, out = perfect(targets), tmp_path / "experiment/eval", tmp_path / "pose_p2_test.zip"
    guess["pred.object.radian"] = np.arange(FRAMES + 3.0)[::-1].copy()  # with the last batch's padding
    images = [f"s01/box_use_01/0/{frame:05}.jpg" for frame in range(FRAMES)]
    extras = {"pred.feat_vec": np.zeros((FRAMES, 8)), "pred.dist.ro": np.zeros((FRAMES, 778))}
    write_sequence(folder / f"{TAKE}_0", guess | extras | {"meta_info.imgname": images[::-1]})
    write_sequence(folder / "s05_box_use_01_0", targets | guess)
    write_sequence(folder / "s07_box_use_01_0", {"pred.feat_vec": np.zeros((FRAMES, 8))})
    assert "Choose one" in cli("pack", "arctic", folder, "--out", tmp_path / "upload.zip")
    done = cli("pack", "arctic", folder.parent, "--out", out, "--truth", data)
    assert ("s02/box_use_01: this sequence" in done, done.code, out.exists()) == (True, 1, False)

    write_sequence(folder / "s02_box_use_01_0", {key: value.astype(np.float16) for key, value in guess.items()})
    assert "Left out 2 sequences" in cli("pack", "arctic", folder, "--out", out, "--truth", data)
    assert cli_process("pack", "arctic", folder, "--out", tmp_path / "again/pose_p2_test.zip").code == 0
    assert (tmp_path / "again/pose_p2_test.zip").read_bytes() == out.read_bytes()
    with zipfile.ZipFile(out) as archive:
        files = {name: torch.load(io.BytesIO(archive.read(name))) for name in archive.namelist()}
    keys = ["meta_info/meta_info.imgname", *(f"preds/{key}" for key in guess)]
    assert files.keys() == {f"pose_p2_test/eval/s0{n}_box_use_01_0/{key}.pt" for n in (1, 2) for key in keys}
    assert {value.dtype for value in files.values() if not isinstance(value, list)} == {torch.float32}
    assert files[f"pose_p2_test/eval/{TAKE}_0/meta_info/meta_info.imgname.pt"] == images
    assert files[f"pose_p2_test/eval/{TAKE}_0/preds/pred.object.radian.pt"].tolist() == list(range(3, FRAMES + 3))


def test_a_folder_is_validated_in_one_pass(data, targets, tmp_path):
    folder, guess = tmp_path / "experiment/eval", perfect(targets)
    write_sequence(folder / f"{TAKE}_0", guess)
    assert cli("validate", "arctic", folder).code == 0
    write_sequence(folder / "s02_box_use_01_0", guess | {"pred.object.rot": np.zeros((3, 3)), "pred.object.radian": {}})
    write_sequence(folder / "s02_box_use_02_x", guess)
    (folder / f"{TAKE}_0/preds/pred.mano.beta.l.pt").unlink()
    done = cli("validate", "arctic", folder)
    faults = ("4 faults", "has 3 frames", "holds a dict", "must be named", "beta.l.pt: it is missing")
    assert (done.code, [fault for fault in faults if fault not in done]) == (1, [])
