"""The meaning of every key of a metrics file, from which docs/reference/metrics-file.md is generated.

A test compares these tables with real metrics files of every benchmark, so a new key needs an entry here.
"""

_LIMITS = {
    "min_pixels": "The smallest image area of Qwen's resize.",
    "max_pixels": "The largest image area of Qwen's resize, or the area to which screenshots were shrunk.",
    "longest_side": "The length to which the longer side of each screenshot was shrunk.",
    "screen": "The fixed size, as `WIDTHxHEIGHT`, to which each screenshot was stretched.",
    "scale_factor": "The number of image pixels for each unit of the model's coordinates.",
}

# The keys of each JSON object, by the object's path. `[]` stands for each item of a list.
KEYS: dict[str, dict[str, str]] = {
    "": {
        "stale": "Why these scores no longer hold. It is present only if the result was later blocked or deleted.",
        "dataset": "The dataset's name, followed by `-v2`.",
        "n_examples": "The number of rows that were scored.",
        "model": "The model's id or, where the result has none, the name of the run's folder.",
        "experiment_tags": "Settings copied from the run's config, as in vlm-evaluation's `metrics.json`. "
        "It is empty for other results.",
        "summary": "The corrected scores, by the name of the metric. These are the numbers to quote.",
        "summary_clamped": "Only for vlm-evaluation's `resize-crop` results: the scores with each ground-truth box "
        "cut off at the crop, as that project's rescoring scripts compute them.",
        "old_summary": "The scores before correction: the harness's protocol computed again or, for a dump, "
        "the mean of its per-row scores. A metric with no earlier value repeats its corrected one.",
        "published": "The scores that the harness or the dump reported, or null if it reported none.",
        "published_matches": "Which of our scores the reported ones equal: `old`, `new`, `clamped` or `neither`, "
        "which also gives a warning. It is null if there is nothing to compare.",
        "counts": "The number of rows with each status.",
        "warnings": "A sentence for each warning about the result.",
        "provenance": "The files and settings that the scores were computed from.",
        "examples": "Every row, by its id. Dumps and the logs of lmms-eval and VLMEvalKit have no such key: "
        "the `examples` command exports their rows.",
        "kind": "The kind of target: `box`, `point`, `boxes` or `span`.",
        "frame": "The frame in which the coordinates were decoded, such as `letterbox`.",
        "answers": "The coordinate convention with which they were decoded, such as `qwen2.5-vl` or `1000`.",
        "decided_by": "Where that decoding came from: `flag`, `pin`, `transform`, `config`, `log`, `name`, "
        "`inferred`, `saved` or `default`.",
        "reading": "The fields and size limits that were used, and one answer with what it was decoded to.",
        "disagreements": "Why the file's own per-row scores differ from ours: one entry for each cause, largest first.",
        "corrects_its_file": "Whether the file's own score is shown to be wrong. That needs its per-row scores to be "
        "reproduced, and our decoding to be declared or confirmed.",
        "image_space": "For single boxes, the scores on the original image at several IoU thresholds. "
        "A dump with very many subsets has only the overall ones here, to keep the file small.",
        "invalid_reasons": "The number of answers that could not be used, by reason.",
        "read_as": "The number of parsed answers in each syntax, such as `square brackets`.",
        "several_boxes": "The number of answers that list several boxes where only the first is graded. "
        "It is absent if there are none.",
        "trimmed": "The number of predictions that reached beyond the frame, and were cut off at its edge.",
        "audit": "How well this decoding and its alternatives fit the ground truth.",
    },
    "counts": {
        "correct": "Answers that were parsed and are right.",
        "incorrect": "Answers that were parsed and are wrong.",
        "invalid": "Answers that could not be used. They count as wrong.",
        "missing": "For Toloka, the ground-truth rows that have no prediction. They score 0.",
        "scored": "For the benchmarks without a decoding, the rows that were scored.",
    },
    "reading": {
        "fields": "For a dump, which field was used for which role, and why.",
        "answer": "An excerpt of one answer.",
        "read_as": "What that answer was decoded to, in pixels of its image or in seconds.",
        **{name: f"{meaning} It is null if not set." for name, meaning in _LIMITS.items()},
    },
    "disagreements[]": {
        "cause": "One of `unread_answer`, `other_answer`, `other_frame`, `other_metric`, `rounding` and `unexplained`.",
        "gained": "The number of rows that the file scores as wrong, and we as right.",
        "lost": "The number of rows that the file scores as right, and we as wrong.",
        "examples": "A few of those rows, each as its id and an excerpt of its answer.",
        "detail": "What the file's script did, such as the metric that it used. It may be empty.",
    },
    "audit": {
        "verdict": "`confirmed`, `inconclusive` or `suspect`.",
        "reason": "The evidence for the verdict, as a sentence.",
        "best_frame": "The frame of the decoding that the audit suggests, or null if it suggests none.",
        "best_answers": "The convention of that decoding, or null.",
        **{f"best_{name}": f"The `{name}` of that decoding, or null." for name in _LIMITS},
        "is_clear": "Whether the suggestion beats every alternative clearly enough for `pin --accept` to take it.",
        "read_share": "The share of the answers in which the decoding in use found a prediction.",
        "readings": "The candidate decodings that fit best, and the one in use.",
    },
    "audit.readings[]": {
        "frame": "The candidate's frame.",
        "answers": "The candidate's convention, with any size limits.",
        "accuracy": "Its accuracy in image space, on the answers that the audit sampled.",
        "mean_iou": "Its mean IoU on those answers.",
        "fit": "The measure by which the audit ranks the candidates. Higher is better.",
        "z": "Its fit minus that of the decoding in use, in standard errors. It is null for the decoding in use.",
        "same_as": "Other candidates that these answers cannot distinguish from it.",
    },
    "provenance": {
        "tool": "Always `vlm-rescore`. A file without it is never overwritten.",
        "version": "The version of vlm-rescore that wrote the file.",
        "protocol": "The version of this benchmark's scoring rules. It rises whenever a score could change.",
        "signature": "One line with the dataset, the protocol, the decoding and a hash of the data, "
        "to quote beside a score.",
        "frame": "The frame, or null for a benchmark without a decoding.",
        "target_resolution": "The model's input size as `[height, width]`, or null if it is unknown.",
        "answers": "The convention, or null for a benchmark without a decoding.",
        "decided_by": "Where the decoding came from, or null for a benchmark without a decoding.",
        "pin": "The pin that applied, or null. It has only the keys that were set.",
        "inputs": "The files that the scores depend on.",
    },
    "provenance.pin": {
        "frame": "The pinned frame.",
        "answers": "The pinned convention.",
        **_LIMITS,
        "columns": "The field that was named for each role with `--column`.",
        "reason": "The text given to `--reason`.",
        "who": "The user who made the pin.",
        "when": "When the pin was made.",
    },
    "provenance.inputs[]": {
        "role": "What the file is: `predictions`, `metadata` (ground truth), `images`, `config`, `transform` or `pin`.",
        "file": "Its path from the result's folder or, for a file outside that folder, its name.",
        "sha256": "The SHA-256 hash of its content.",
        "more_files": "In place of `file`, the number of shards after the first 32, which share this one entry.",
    },
    "examples.<id>": {
        "example_id": "For vlm-evaluation, the example's id.",
        "ref_exp": "For vlm-evaluation, the referring expression.",
        "model_output": "For vlm-evaluation, the model's answer.",
        "ground_truth_bbox": "For vlm-evaluation, the ground-truth box as fractions of the model's frame. "
        "Where a crop cuts the object, an edge is below 0 or above 1.",
        "subset": "For Toloka, Sherlock, LAVIS and ARCTIC, the row's subset.",
        "cluster": "For those benchmarks, the group of correlated rows that it belongs to, such as its image.",
        "status": "For those benchmarks, the row's status, as in `counts`.",
        "<column>": "For those benchmarks, each of the benchmark's columns in the store's `examples` table.",
    },
}

_AGGREGATE = "LAVIS's name for the score by which it selects checkpoints"

# The metrics in `summary`, `old_summary`, `summary_clamped` and `image_space`, by the benchmarks that have them.
METRICS: dict[tuple[str, ...], dict[str, str]] = {
    ("refcoco", "ocid-ref", "boxes"): {
        "accuracy": "The share of predictions with an IoU of at least 0.5, or 0.25 on OCID-Ref.",
        "mean_iou": "The mean IoU. An answer that could not be used counts as 0.",
        **{
            f"accuracy@{threshold}": f"In `image_space`, the share of predictions with an IoU of at least {threshold}."
            for threshold in (0.25, 0.5, 0.75, 0.9)
        },
    },
    ("points",): {
        "accuracy": "The share of points that are inside their target or on its edge, over all rows.",
        "accuracy_mean_of_cells": "The unweighted mean of ScreenSpot's six cells (mobile, desktop and web, "
        "by text and icon), as the first ScreenSpot paper reports it.",
    },
    ("sets",): {
        "accuracy": "The share of examples in which every predicted and every ground-truth box is matched, by IoU. "
        "`accuracy__no_target` is the share of the examples without a target that the model declined, "
        "which is gRefCOCO's N-acc.",
        "accuracy_giou": "The same with generalized IoU. gRefCOCO's official scorer computes this, "
        'and papers print it as "Precision@(F1=1, IoU≥0.5)".',
        "precision": "The share of an example's predicted boxes that are matched by IoU, averaged over examples.",
        "recall": "The share of an example's ground-truth boxes that are matched by IoU, averaged over examples.",
        "f1": "The harmonic mean of those two averages.",
    },
    ("spans",): {
        "accuracy": "R1@0.5: the share of examples whose first predicted span has an IoU of at least 0.5 "
        "with some ground-truth span.",
        "accuracy@0.3": "The same at an IoU of 0.3.",
        "accuracy@0.7": "The same at an IoU of 0.7.",
        "mean_iou": "The mean of the first predicted span's best IoU.",
        "union_iou": "Where examples have several ground-truth spans, the mean IoU of all predicted time "
        "with all ground-truth time.",
    },
    ("toloka",): {"iou": "The mean IoU over all ground-truth rows."},
    ("sherlock",): {
        "retrieval/im2txt": "The mean rank of the right text for an image. Lower is better. Each retrieval split "
        "also has its own three keys, such as `retrieval_0/im2txt`.",
        "retrieval/txt2im": "The mean rank of the right image for a text. Lower is better.",
        "retrieval/p_at_1": "The percentage of images whose right text ranks first.",
        "localization/gt_bbox": "The percentage of inferences that are assigned to their own ground-truth box.",
        "localization/auto_bbox": "The percentage of inferences whose highest-scoring proposed box is a hit.",
        "localization/oracle_bbox": "The percentage of inferences for which any proposed box is a hit.",
        "comparison/model": "How far the model orders pairs of candidates as two annotators do, from -100 to 100.",
        "comparison/human": "The same measure between the two annotators.",
        "comparison/oracle": "The same measure for the mean of the annotators' ratings.",
    },
    ("lavis-retrieval",): {
        **{f"txt_r{k}": f"The percentage of images with a right caption in the top {k}." for k in (1, 5, 10)},
        "txt_r_mean": "The mean of those three.",
        **{f"img_r{k}": f"The percentage of captions with the right image in the top {k}." for k in (1, 5, 10)},
        "img_r_mean": "The mean of those three.",
        "r_mean": "The mean of all six recalls.",
        "agg_metrics": f"{_AGGREGATE}. It equals `txt_r_mean`.",
    },
    ("lavis-vqa",): {
        "agg_metrics": "The official VQA accuracy over all questions, in percent.",
        "<answer type>": "The same for each `answer_type` of the annotations, such as `yes/no`, `number` or `other`.",
    },
    ("lavis-aokvqa",): {"acc": "The accuracy, in percent.", "agg_metrics": f"{_AGGREGATE}. It equals `acc`."},
    ("lavis-classification",): {"acc": "The accuracy, from 0 to 1.", "agg_metrics": f"{_AGGREGATE}. It equals `acc`."},
    ("lavis-caption",): {
        **{f"Bleu_{n}": f"Corpus BLEU-{n}." for n in range(1, 5)},
        "METEOR": "Corpus METEOR.",
        "ROUGE_L": "The mean ROUGE-L.",
        "CIDEr": "The mean CIDEr.",
        "SPICE": "The mean SPICE. It is present only with `VLM_RESCORE_SPICE=1`.",
        "agg_metrics": f"{_AGGREGATE}. It is `CIDEr` plus `Bleu_4`.",
    },
    ("arctic",): {
        "aae": "The error of the object's articulation angle, in degrees.",
        "mpjpe/ra/h": "The error of the hand joints relative to the hand's root, in mm.",
        "mrrpe/r/l": "The error of the left hand's position relative to the right hand, in mm.",
        "mrrpe/r/o": "The error of the object's position relative to the right hand, in mm.",
        "success_rate/0.05": "The percentage of object vertices whose error, relative to the object's root, is under "
        "5% of its diameter. It is ARCTIC's only metric for which higher is better.",
        "cdev/ho": "The predicted distance between hand and object vertices that really touch, in mm.",
        "mdev/h": "How far a hand vertex slides per frame on the object while the real contact is stable, in mm.",
        "acc/h": "The acceleration error of the hand vertices, in m/s².",
        "acc/o": "The acceleration error of the object's vertices, in m/s².",
        "avg/ho": "The error of the predicted distances from hand to object, in mm.",
        "avg/oh": "The error of the predicted distances from object to hand, in mm.",
        "acc/ho": "The acceleration error of the distances from hand to object, in m/s².",
        "acc/oh": "The acceleration error of the distances from object to hand, in m/s².",
    },
}
