"""Warnings about a result's answers and how they were decoded."""

from __future__ import annotations

from vlm_rescore.core.commands import score_command
from vlm_rescore.core.warnings.base import ResultWarning


class TransformContradictsConfig(ResultWarning):
    """`image_transform.json` names a resize policy that the run's config does not.

    The policy in `image_transform.json` was used.
    """

    transform_policy: str | None
    config_policy: str | None

    remedy = (
        "Check which policy the model was evaluated with. If the file is wrong, record the right frame with `pin "
        "--frame`."
    )

    def __str__(self) -> str:
        used = f"image_transform.json says {self.transform_policy} and was used"
        if self.config_policy is not None:
            return f"{used}, but the config says {self.config_policy}"
        return (
            f"{used}, but the config has no image_resize_strategy; the original backfill script wrote letterbox "
            "whenever it found none"
        )


class WholeImageAssumed(ResultWarning):
    """The coordinate convention was declared without a frame, so the coordinates were taken to span the whole image."""

    remedy = "If the model saw a padded or cropped image, name its frame with `--frame`."

    def __str__(self) -> str:
        return "no --frame was given, so the coordinates were taken to span the whole image (resize-naive)"


class AnswersTooLong(ResultWarning):
    """Some answers are longer than the size limit. They were not parsed, and count as invalid."""

    answers: int
    limit_bytes: int

    remedy = "Check that the field holds the model's answers, and that the model does not repeat itself without end."

    def __str__(self) -> str:
        return f"{self.answers:,} answers are longer than the limit of {self.limit_bytes:,} bytes, and count as invalid"


class ScalesAreMixed(ResultWarning):
    """Some answers give coordinates between 0 and 1, and others give larger numbers. One decoding is used for all."""

    fractions: int
    larger: int

    remedy = "Look at the answers. If they come from different models or prompts, save them as separate results."

    def __str__(self) -> str:
        share = self.fractions / (self.fractions + self.larger)
        return (
            f"the answers mix two scales: {share:.0%} of them ({self.fractions:,}) are fractions, and the others are "
            "larger numbers"
        )


class AnswersContradictName(ResultWarning):
    """The answers clearly do not fit the decoding that the model's name suggests, so the one that they fit was used."""

    named: str
    """The decoding that the model's name suggests, as command-line flags."""
    used: str
    """The decoding that was used, as command-line flags."""

    remedy = (
        "This is usual for a model that was fine-tuned to write another format. If it is wrong, declare the "
        "decoding with `--frame` and `--answers`, to `score` or to `pin`."
    )

    def __str__(self) -> str:
        return f"the model's name suggests {self.named}, but the answers clearly fit {self.used}, which was used"


class ResizingUnknown(ResultWarning):
    """Neither the log nor the answers show whether lmms-eval resized each image once or twice, and the score depends on
    it.
    """

    resized_twice: bool
    """What was assumed."""
    other_accuracy: float

    remedy = "Check how your version of lmms-eval resizes images. The warning gives the score for the other case."

    def __str__(self) -> str:
        assumed, other = ("twice", "once") if self.resized_twice else ("once", "twice")
        return (
            f"neither the log nor the answers show how often the harness resized each image; {assumed} was assumed, "
            f"and {other} would give {100 * self.other_accuracy:.2f}"
        )


class CallsFailed(ResultWarning):
    """Some answers are error messages from failed calls to the model. They count as misses."""

    failed: int
    answers: int
    accuracy_of_the_rest: float | None

    remedy = "Evaluate those examples again."

    def __str__(self) -> str:
        message = f"{self.failed:,} of {self.answers:,} calls to the model failed, and count as misses"
        if self.accuracy_of_the_rest is None:
            return message
        return f"{message}; without them the accuracy is {100 * self.accuracy_of_the_rest:.2f}"


class RepliesCutOff(ResultWarning):
    """Some replies end in the middle of their reasoning, before any answer. They count as misses."""

    cut_off: int
    answers: int

    remedy = "Evaluate again with a higher token limit."

    def __str__(self) -> str:
        return (
            f"{self.cut_off:,} of {self.answers:,} replies end in the middle of their reasoning, and count as misses; "
            "a higher token limit might have let them finish"
        )


class IndistinguishableDecoding(ResultWarning):
    """Another decoding fits the answers about as well as the one that was used, and gives a different score."""

    flags: str
    """The other decoding, as command-line flags."""
    accuracy: float

    code = "NearTwin"
    remedy = (
        "Find out how the model was evaluated, and declare the decoding with `--frame` and `--answers`, to `score` "
        "or to `pin`."
    )

    def __str__(self) -> str:
        return (
            f"the answers fit {self.flags} about as well as the decoding that was used; it would give "
            f"{100 * self.accuracy:.2f}"
        )


class SavedPredictionsScored(ResultWarning):
    """The final predictions that the evaluation script saved were scored, and not the model's text, so the script's own
    decoding is unchecked.
    """

    field: str

    remedy = (
        "Nothing is needed for a method that crops or zooms. To score the text instead, declare the decoding with "
        "`--frame` and `--answers`, to `score` or to `pin`."
    )

    def __str__(self) -> str:
        return f"the predictions that the evaluation script saved in the field {self.field} were scored as they are"


class DecodingOfTrainingRun(ResultWarning):
    """A checkpoint's predictions have drifted away from their targets.

    It was scored with the decoding of its training run.
    """

    remedy = "Look at its answers with `examples`. The model has probably become worse during training."

    def __str__(self) -> str:
        return (
            "the predictions have drifted away from their targets, and were scored with the decoding of the rest of "
            "the training run"
        )


class BenchmarkIsClicks(ResultWarning):
    """Boxes were scored by IoU on a benchmark whose official score is the accuracy of clicks."""

    benchmark: str
    """The benchmark that `score` needs in order to score clicks."""
    file: str

    remedy = "Use `score points` for the benchmark's official score."

    def __str__(self) -> str:
        return (
            "these scores are by IoU, but the benchmark's official score is by clicks: "
            f"{score_command(self.benchmark, self.file)}"
        )


class PointsOnBoxSet(ResultWarning):
    """Points were scored on RefCOCO's examples, whose official accuracy is for boxes.

    The two are never ranked together.
    """

    remedy = "Do not quote the score as RefCOCO accuracy."

    def __str__(self) -> str:
        return (
            "this score counts points inside RefCOCO's boxes; it is not RefCOCO's accuracy, and is never ranked with it"
        )
