"""Where a result's frame comes from, and files as people really save them."""

import json
import unicodedata

import pytest

import vlm_rescore
from lab import accuracy, cli, editing, get, metrics, put
from vlm_rescore.core.warnings.decoding import TransformContradictsConfig
from vlm_rescore.runs.backbones import resolution


def frame_of(folder):
    provenance = metrics(folder)["provenance"]
    return provenance["frame"], provenance["decided_by"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", b'\xef\xbb\xbf{\r\n"model": {"image_resize_strategy": " Resize_Crop", "lr": NaN}\r\n}'),
        (
            "config.json",
            '{"note": "é", "image_resize_strategy": "resize-crop", "default_image_size": "224"}'.encode("utf-16"),
        ),
        (
            "config.yaml",
            b"\xef\xbb\xbfmodel:\r\n image_resize_strategy: RESIZE-CROP\r\n model_id: 7\r\n experiment_tag: 2024-01-01",
        ),
        ("config.yaml", b"image_resize_strategy: resize-crop\ndefault_image_size: !!python/tuple [3, 224, 224]\n"),
    ],
)
def test_configs_as_people_save_them(lab, name, content):
    folder = lab.add("run", None, answers_in="resize-crop")
    put(lab.runs / "run" / name, content)
    assert lab.run().code == 0
    assert (accuracy(folder), frame_of(folder)) == (0.75, ("resize-crop", "config"))


def test_yaml_constructs_nothing(lab):
    folder, marker = lab.add("run"), lab.root / "marker"
    put(lab.runs / "run/config.yaml", f"root: !!python/object/apply:os.mkdir ['{marker}']".encode())
    assert lab.run().code == 0
    assert accuracy(folder) == 0.75
    assert not marker.exists()


def test_predictions_as_other_tools_save_them(lab):
    folder = lab.add("run")
    rows = get(folder / "results+rank-0.json")
    *_, third, second, last = rows.values()
    last["model_output"], second["model_output"], third["model_output"] = (
        float("nan"),
        "\ud83d",
        'a "café"\n\\ "model_output": "[0, 0]"',
    )
    for row in rows.values():
        row["ref_exp"] = unicodedata.normalize("NFD", row["ref_exp"]) + " "
        row["ground_truth_bbox"] = [str(edge) for edge in row["ground_truth_bbox"]]
    put(
        folder / "results+rank-0.json",
        b"\xef\xbb\xbf" + json.dumps(rows, sort_keys=True, indent=1).replace("\n", "\r\n").encode(),
    )
    assert lab.run().code == 0
    assert metrics(folder)["counts"] == {"correct": 90, "incorrect": 27, "invalid": 3}
    assert metrics(folder)["examples"][str(third["example_id"])]["model_output"] == third["model_output"]


def test_our_transform_follows_the_config_until_someone_edits_it(lab):
    folder = lab.add("run", "resize-naive", answers_in="letterbox")
    lab.run()
    lab.config("run", "letterbox")
    lab.run()
    assert (get(folder / "image_transform.json")["policy"], accuracy(folder)) == ("letterbox", 0.75)
    with editing(folder / "image_transform.json") as transform:
        transform["policy"] = "resize-crop"
    edited = (folder / "image_transform.json").read_bytes()
    assert TransformContradictsConfig("resize-crop", "letterbox") in lab.run().warnings
    assert frame_of(folder) == ("resize-crop", "transform")
    assert (folder / "image_transform.json").read_bytes() == edited


def test_a_guess_of_the_original_backfill_draws_a_warning(lab):
    folder = lab.add("run", None)
    put(lab.runs / "run/config.json", {"model": {}})
    put(folder / "image_transform.json", {"policy": "letterbox", "target_resolution": [336, 336]})
    done = lab.run()
    assert done.code == 0
    assert TransformContradictsConfig("letterbox", None) in done.warnings


def test_configs_that_disagree_block_nothing_that_does_not_need_them(lab):
    folder = lab.add("run")
    put(lab.runs / "run/config.yaml", b"image_resize_strategy: resize-crop")
    vlm_rescore.write_image_transform(folder, "Letterbox", (336, 336), model_id="model")
    assert lab.run().code == 0
    assert frame_of(folder) == ("letterbox", "transform")


def test_the_harness_helper_never_replaces_another_transform(tmp_path):
    for _ in range(2):
        vlm_rescore.write_image_transform(tmp_path / "new", "resize-crop", (800, 1333))
    for policy in ("letterbox", "pad"):
        with pytest.raises(vlm_rescore.Refusal):
            vlm_rescore.write_image_transform(tmp_path / "new", policy)
    assert list(get(tmp_path / "new/image_transform.json").values()) == ["resize-crop", [800, 1333], None, None, None]


def test_a_target_that_is_not_square_is_height_first(lab):
    folder = lab.add("run", "resize-crop")
    lab.config("run", "resize-crop", default_image_size=[360, 640])
    lab.run()
    key, entry = next(iter(lab.dataset().items()))  # on a 640 x 360 image, which that crop leaves whole
    assert metrics(folder)["examples"][key]["ground_truth_bbox"] == pytest.approx(entry["bbox"])


@pytest.mark.parametrize(
    ("backbone", "model", "size"),
    [
        ("clip-vit-l", "x-384px", (224, 224)),
        ("siglip-vit-b16-256px", "", (256, 256)),
        ("vmamba-tiny-s1l8-det-maskrcnn-1x", "", (800, 1333)),
        ("mine", "mine-448px+7b", (448, 448)),
        ("mine", "", None),
    ],
)
def test_backbone_resolutions(backbone, model, size):
    assert (resolution(backbone, model) or [None])[0] == size


def test_the_nearest_pin_wins_and_can_be_cleared(lab):
    first, second = lab.add("a", "resize-naive"), lab.add("b", "resize-naive")
    assert cli("pin", lab.runs / "a", lab.runs / "b", "--frame", "Letterbox").code == 0
    assert cli("pin", second, "--frame", "resize-crop").code == 0
    assert "--frame resize-crop --answers llava" in cli("pin", second, "--answers", "llava")
    lab.run()
    assert [frame_of(first), frame_of(second)] == [("letterbox", "pin"), ("resize-crop", "pin")]
    assert cli("pin", second, lab.runs / "a", "--clear").code == 0
    lab.run()
    assert [frame_of(first), frame_of(second)] == [("resize-naive", "config"), ("letterbox", "pin")]


def test_a_default_frame_yields_to_the_config(lab):
    folder = lab.add("run", "resize-crop")
    cli("pin", folder, "--answers", "llava")
    lab.run()
    assert frame_of(folder) == ("resize-crop", "pin")


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--frame", "pad"),
        ("--answers", "gpt"),
        ("--min-pixels", 5),
        ("--frame", "letterbox", "--clear"),
        ("/no/run", "--frame", "letterbox"),
    ],
)
def test_a_wrong_pin_pins_nothing(lab, flags):
    lab.add("run")
    assert cli("pin", lab.runs / "run", *flags).code == 2
    assert not list(lab.runs.rglob("rescore_pin.json"))


def test_pin_says_what_will_really_apply(lab):
    own, other = lab.add("team/a", "resize-naive"), lab.add("team/b", "resize-naive")
    cli("pin", own, "--frame", "resize-crop")
    done = cli("pin", lab.runs / "team", "--frame", "letterbox")
    assert "It applies to 1 result there." in done
    assert f"it has a nearer pin: {own}/rescore_pin.json (--frame resize-crop)" in done
    lab.run()
    assert [frame_of(own)[0], frame_of(other)[0]] == ["resize-crop", "letterbox"]
    done = cli("pin", lab.runs / "team/a", "--clear")
    assert all(text in done for text in ("has no pin of its own", f"is still pinned by {own}/rescore_pin.json"))


def test_the_frame_padded_at_the_right_and_bottom(lab):
    folder = lab.add("run", None, right=0)
    cli("pin", folder, "--frame", "pad-bottom-right")
    lab.run()
    key, entry = next(iter(lab.dataset().items()))  # on a 640 x 360 image
    expected = [edge * (1, 360 / 640)[axis % 2] for axis, edge in enumerate(entry["bbox"])]
    assert metrics(folder)["examples"][key]["ground_truth_bbox"] == pytest.approx(expected)
