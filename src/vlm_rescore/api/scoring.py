"""The `score` function, which scores one set of predictions and writes nothing."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

from vlm_rescore.api.identifying import identify_result
from vlm_rescore.api.options import ColumnFields, Path, as_choices, as_location, as_where, benchmark_named
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.evaluation import evaluate
from vlm_rescore.benchmarks.scored import FrameUnknown
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.commands import as_flags
from vlm_rescore.core.errors import NotFound, Refusal, UsageError
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.reports import audits
from vlm_rescore.reports.score import Score
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage import in_memory
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.tree import Tree
from vlm_rescore.tasks import metadata
from vlm_rescore.tasks.batch import Batch
from vlm_rescore.tasks.run_folders import with_training_run

Rows = Iterable[Any]
"""A list of dicts, or a table of Polars, pandas or Arrow."""


class Options(TypedDict, total=False):
    """The keyword arguments of `score`, for its overloads."""

    truth: Path | None
    frame: str | None
    answers: str | int | None
    min_pixels: int | None
    max_pixels: int | None
    longest_side: int | None
    screen: str | None
    scale_factor: float | None
    column: ColumnFields | None
    where: ColumnFields | None


@overload
def score(predictions: Path | Rows, *, benchmark: str | None = None, **options: Unpack[Options]) -> Score: ...


@overload
def score(benchmark: str | None, predictions: Path | Rows, **options: Unpack[Options]) -> Score: ...


def score(
    *positional: Path | Rows | None,
    benchmark: str | None = None,
    predictions: Path | Rows | None = None,
    truth: Path | None = None,
    frame: str | None = None,
    answers: str | int | None = None,
    min_pixels: int | None = None,
    max_pixels: int | None = None,
    longest_side: int | None = None,
    screen: str | None = None,
    scale_factor: float | None = None,
    column: ColumnFields | None = None,
    where: ColumnFields | None = None,
) -> Score:
    """Score one set of predictions, and write nothing.

    Call it as `score(predictions)` or as `score(benchmark, predictions)`. Both can also be given as keywords. The
    arguments from `frame` to `column` take precedence over any pin.

    Args:
        benchmark: What to score the predictions as: `boxes`, `points`, `sets`, `spans`, or a benchmark such as
            `refcoco`. By default, it is worked out from the content.
        predictions: The path of a file or of a folder of shards, or the rows themselves as a list of dicts or a Polars,
            pandas or Arrow table.
        truth: The file or folder with the ground truth, or a dataset root. By default, `VLM_RESCORE_DATASET_ROOT`.
        frame: How the image was fitted to the model's input: `resize-naive`, `letterbox`, `resize-crop` or
            `pad-bottom-right`.
        answers: How the model writes coordinates: a model family such as `qwen2.5-vl`, or a scale such as `1000`.
        min_pixels: The `min_pixels` of Qwen2.5-VL's image resize in this run.
        max_pixels: The `max_pixels` of that resize. With `answers="pixels"`, the area that larger screenshots were
            shrunk to.
        longest_side: The length in pixels that the longer side of larger screenshots was shrunk to.
        screen: The fixed size that every screenshot was resized to, such as `1366x768`.
        scale_factor: The number of image pixels in one unit of the model's coordinates, such as 2 for a Retina display.
        column: The field of a dump that holds each column, such as `{"model_output": "response.text"}`.
        where: The evaluation to score in a file that holds several, such as `{"step": "100"}`.

    Returns:
        An object whose `.summary` has the corrected scores, `.old_summary` the scores by the harness's or the script's
            own rule, and `.published` those that the file reports. `.image_space` has the scores on the original image,
            and `.summary_clamped` those with the ground truth cut off at a crop. It also has the `.audit` of the
            decoding, `.warnings`, `.rows` with a row for each example, and `.flat()`, which returns a flat dict for a
            logger.

    Raises:
        Refusal: The predictions cannot be read, or it is not known how to decode them.
    """
    benchmark, predictions = _benchmark_and_predictions(positional, benchmark, predictions)
    resizing = {"longest_side": longest_side, "screen": screen, "scale_factor": scale_factor}
    chosen = as_choices(column, frame=frame, answers=answers, min_pixels=min_pixels, max_pixels=max_pixels, **resizing)
    tree = Tree()
    truth = truth or from_environment("dataset_root")
    path = as_location(predictions) if isinstance(predictions, str | os.PathLike) else in_memory.as_file(predictions)
    if benchmark:
        scorer = benchmark_named(benchmark)
        scorer.check_choices(chosen)
        result = scorer.given(path, tree)
    else:
        scorer, result = identify_result(path, tree, chosen, as_location(truth) if truth else None)
        scorer.check_choices(chosen)
    truth_location = ground_truth_location(scorer.name, truth)
    result = replace(
        result,
        runs=with_training_run(result.run) if result.run else (),
        chosen=chosen,
        where=result.where + as_where(where),
    )
    try:
        return Score(evaluate(scorer, with_ground_truth(scorer, result, truth_location, tree)))
    except FrameUnknown as unknown:
        audit = audits.to_record(unknown.findings)
        remedy = f"{unknown.remedy}\nThe audit says: {audit.reason}."
        if audit.best:
            remedy += f" To score it that way, add: {as_flags(audit.best)}"
        raise Refusal(unknown.cause, unknown.file, unknown.detail, remedy) from None


def _benchmark_and_predictions(
    positional: Sequence[Path | Rows | None], benchmark: str | None, predictions: Path | Rows | None
) -> tuple[str | None, Path | Rows]:
    """Return the benchmark and the predictions, whether the caller gave them by position or by keyword."""
    from_benchmark_keyword = [] if benchmark is None else [benchmark]
    from_predictions_keyword = [] if predictions is None else [predictions]
    arguments: list[Path | Rows | None] = [*from_benchmark_keyword, *positional, *from_predictions_keyword]
    if len(arguments) > 2:
        raise TypeError("score() takes one benchmark and one set of predictions")
    if predictions is None and positional:
        predictions = positional[-1]
    if predictions is None:
        raise UsageError("Name the predictions to score.")
    name = arguments[0] if len(arguments) == 2 else None
    if not isinstance(name, str | None):
        raise UsageError("The benchmark's name goes first, as in score('boxes', predictions).")
    return name, predictions


def ground_truth_location(benchmark: str, truth: Path | None) -> Location | None:
    """Return where a benchmark's ground truth is. `truth` is a dataset root, or the file or folder itself."""
    if not truth:
        return None
    location = as_location(truth)
    if not location.info():
        raise NotFound(Cause.NOT_FOUND, location, "there is no such file or folder", "Check --truth.")
    in_dataset_root = location / f"datasets/{benchmark}"
    return in_dataset_root if in_dataset_root.is_folder() else location


def with_ground_truth(
    benchmark: Benchmark[Any], result: ResultFiles, truth_location: Location | None, tree: Tree
) -> ResultFiles:
    """Return the result with its ground truth files, leaving out a dataset metadata file that is outdated.

    Nothing is written. Scoring builds absent or outdated metadata in memory, from the dataset's images.
    """
    try:
        result = benchmark.completed(result, truth_location, tree)
    except Refusal as refusal:
        if refusal.cause == Cause.NO_DATASET_ROOT:
            raise UsageError(
                f"{refusal.file}: {refusal.detail}. Give --truth or, for `show`, --dataset-root."
            ) from None
        raise
    if truth_location and result.needs_metadata:
        read_only_batch = Batch(store_only=True)  # This keeps `build` from writing in the dataset's folder.
        checked_metadata = metadata.build(metadata.Dataset(benchmark.name, truth_location, read_only_batch))
        return checked_metadata.apply_to(result)
    return result
