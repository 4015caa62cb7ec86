"""Files with their own predictions and per-row scores. Each simulated script has one known bug, or none."""

import random
import re
from collections import Counter

import pytest

import vlm_rescore
from lab import cli
from simulated_dumps import put_lines
from vlm_rescore.core.warnings.decoding import AnswersContradictName, SavedPredictionsScored
from vlm_rescore.datasets import screenspot, splits

EDGES = ("left", "top", "right", "bottom")
BUGS = {
    "needs the answer tag": "unread_answer",
    "takes the first numbers": "other_answer",
    "takes thousandths for pixels": "other_frame",
    "swaps width and height": "other_frame",
    "uses the other metric": "other_metric",
    "takes the truth for xywh": "other_metric",
    "scores at random": "unexplained",
}


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared)


def centre_is_in(box, truth):
    return truth[0] <= (box[0] + box[2]) / 2 <= truth[2] and truth[1] <= (box[1] + box[3]) / 2 <= truth[3]


def scripted(seed, bug, *, clicks, saves_predictions, rows=300):
    """Return a script's rows, and the right accuracy. The model answers with a box in thousandths, after a draft."""
    rng, saved, hits = random.Random(seed), [], 0
    if clicks:
        examples = (
            screenspot.examples()
            .filter(split="screenspot_v2")
            .unique(EDGES, maintain_order=True)
            .select("image", "width", "height", *EDGES)
        )
    else:
        objects = splits.objects().filter(split="refcocog_val")
        examples = objects.select(objects["image_id"].cast(str).str.zfill(12) + ".jpg", "width", "height", *EDGES)
    skill = rng.uniform(0.5, 0.9)
    for image, width, height, *truth in examples.sample(rows, seed=seed).rows():
        size, sides = (width, height) * 2, (truth[2] - truth[0], truth[3] - truth[1]) * 2
        near = [edge + rng.gauss(0, 0.12 * side) for edge, side in zip(truth, sides, strict=True)]
        x, y = rng.randrange(900), rng.randrange(900)
        elsewhere = [x, y, x + 90, y + 90]
        final = [min(1000, max(0, round(1000 * edge / side))) for edge, side in zip(near, size, strict=True)]
        final = final if rng.random() < skill else elsewhere
        draft = f"Perhaps {[y, x, y + 50, x + 50]}." if rng.random() < 0.4 else "I see it."
        text = f"<think>{draft}</think>" + (f"<answer>{final}</answer>" if rng.random() < 0.7 else f"```{final}```")
        right = [number * side / 1000 for number, side in zip(final, size, strict=True)]
        hits += centre_is_in(right, truth) if clicks else iou(right, truth) >= 0.5

        pattern = {"needs the answer tag": "<answer>", "takes the first numbers": ""}.get(bug, "</think>[^[]*")
        found = re.search(pattern + r"\[(\d+), (\d+), (\d+), (\d+)\]", text)
        scales = {"takes thousandths for pixels": (1000,) * 4, "swaps width and height": size[::-1]}.get(bug, size)
        box = (
            [int(number) * side / 1000 for number, side in zip(found.groups(), scales, strict=True)]
            if found
            else [0] * 4
        )
        target = [*truth[:2], truth[0] + truth[2], truth[1] + truth[3]] if bug == "takes the truth for xywh" else truth
        by_centre = clicks != (bug == "uses the other metric")
        hit = bool(found) and (centre_is_in(box, target) if by_centre else iou(box, target) >= 0.5)
        row = {
            "image": image,
            "gt_bbox": truth,
            "response": text,
            "correct": rng.random() < 0.5 if bug == "scores at random" else hit,
        }
        saved.append(row | ({"pred": box} if saves_predictions else {}))
    return saved, hits / rows


def named_cause(seed, bug, **script):
    """Return the cause that we name for a script's bug, and whether we say that its file is wrong."""
    rows, accuracy = scripted(seed, bug, **script)
    score = vlm_rescore.score(rows, answers=1000)
    assert score.summary["accuracy"] == pytest.approx(accuracy, abs=0.004)
    return score.disagreements[0].cause if score.disagreements else None, score.localization.corrects_its_file


@pytest.mark.parametrize("clicks", [False, True])
@pytest.mark.parametrize("bug", BUGS)
def test_the_cause_is_the_scripts_bug(bug, clicks):
    assert named_cause(0, bug, clicks=clicks, saves_predictions=True) == (BUGS[bug], BUGS[bug] != "unexplained")


@pytest.mark.parametrize("bug", [bug for bug in BUGS if BUGS[bug] != "other_frame"])
def test_the_same_from_the_scores_alone(bug):
    assert named_cause(1, bug, clicks=False, saves_predictions=False)[0] == BUGS[bug]


def test_the_scale_that_the_script_assumed_is_named():
    rows, _ = scripted(0, "takes thousandths for pixels", clicks=False, saves_predictions=True)
    detail = vlm_rescore.score(rows, answers=1000).disagreements[0].detail
    assert detail == "the coordinates to be pixels of the original image"


def test_a_rule_that_only_shares_the_files_misses_is_not_its_cause():
    causes = {named_cause(seed, "swaps width and height", clicks=True, saves_predictions=False)[0] for seed in range(4)}
    assert causes == {"unexplained"}


def test_a_script_without_a_bug_is_not_corrected():
    assert named_cause(0, None, clicks=False, saves_predictions=True) == (None, False)


def test_a_file_with_no_hits_has_no_known_cause():
    rows, _ = scripted(0, None, clicks=False, saves_predictions=False)
    (found,) = vlm_rescore.score([row | {"correct": 0} for row in rows]).disagreements
    assert found.cause == "unexplained"


@pytest.mark.parametrize("bug", [bug for bug in BUGS if bug != "scores at random"])
def test_the_right_score_needs_no_flag(bug):
    rows, accuracy = scripted(2, bug, clicks=True, saves_predictions=True)
    assert vlm_rescore.score(rows).summary["accuracy"] == pytest.approx(accuracy, abs=0.004)


def test_no_correction_is_claimed_under_a_decoding_that_the_audit_rejects():
    rows, _ = scripted(0, None, clicks=False, saves_predictions=True)
    score = vlm_rescore.score(rows, answers="pixels")
    assert (score.audit.verdict, score.localization.corrects_its_file) == ("suspect", False)


def test_a_file_whose_errors_cancel_out_is_not_called_wrong():
    rows = [
        {"width": 900, "height": 900, "gt_bbox": [n, n, n + 200, n + 200], "image": f"{n}.jpg"}
        for n in range(0, 600, 3)
    ]
    for n, row in enumerate(rows):
        right, wrong = row["gt_bbox"], [1, 700, 9, 800]
        draft, final = {0: (right, wrong), 1: (wrong, right)}.get(n % 10, (right, right))
        row |= {"response": f"<think>{draft}</think>{final}", "pred": draft, "correct": draft is right}
    score = vlm_rescore.score(rows, answers="pixels")
    assert (score.disagreements[0].cause, score.localization.corrects_its_file) == ("other_answer", False)


def test_a_models_name_says_nothing_about_predictions_that_a_script_converted(tmp_path):
    rows, _ = scripted(0, None, clicks=True, saves_predictions=True)
    file = put_lines(tmp_path / "qwen3-vl.jsonl", [{**row, "response": None} for row in rows])
    done = cli("score", file, "--format", "json")
    assert (done.code, done.noted(AnswersContradictName)) == (0, [])


def test_a_lab_may_choose_the_metric_for_its_own_data():
    rows, _ = scripted(0, "uses the other metric", clicks=False, saves_predictions=True)
    sizes = dict(splits.objects().select("image_id", splits.objects().select("width", "height").to_struct()).rows())
    own = [
        row
        | sizes[int(row["image"][:12])]
        | {"image": f"p{n}.jpg", "gt_bbox": [edge + 0.123 for edge in row["gt_bbox"]]}
        for n, row in enumerate(rows)
    ]
    score = vlm_rescore.score(own, answers=1000)
    assert (score.disagreements[0].cause, score.localization.corrects_its_file) == ("other_metric", False)


@pytest.mark.parametrize("refined_share", [0.3, 1])
def test_the_final_prediction_of_a_method_is_scored_as_saved(tmp_path, refined_share):
    rows, _ = scripted(0, None, clicks=True, saves_predictions=True)
    rng = random.Random(0)
    for row in rows:
        if rng.random() < refined_share:
            left, top, right, bottom = row["gt_bbox"]
            x, y = rng.uniform(left, right), rng.uniform(top, bottom)
            row |= {"pred": [x, y, x, y], "correct": True}
    file = put_lines(tmp_path / "qwen3-vl-zoom.jsonl", rows)
    done = cli("score", file, "--format", "json")
    assert (done.json["decided_by"], done.json["audit"]["verdict"]) == ("saved", "inconclusive")
    assert done.json["summary"]["accuracy"] == pytest.approx(sum(row["correct"] for row in rows) / len(rows))
    assert done.noted(SavedPredictionsScored)
    assert not vlm_rescore.score(file, answers=1000).localization.corrects_its_file


if __name__ == "__main__":  # prints the numbers in docs/decoding.md
    outcomes = Counter()
    for seed in range(20):
        for bug, cause in BUGS.items():
            for clicks, saves in ((False, False), (False, True), (True, False), (True, True)):
                named, _ = named_cause(seed, bug, clicks=clicks, saves_predictions=saves)
                outcomes[
                    saves,
                    "true" if named == cause else "unexplained" if named == "unexplained" else f"false: {bug}, {named}",
                ] += 1
    print(*sorted(outcomes.items()), sep="\n")
