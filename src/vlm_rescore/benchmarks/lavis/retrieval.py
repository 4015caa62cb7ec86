"""Score image-text and video-text retrieval from saved score matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.lavis.folders import logged_scores
from vlm_rescore.benchmarks.scored import FLAG, WHOLE, Scored, rows_of
from vlm_rescore.benchmarks.truth_files import choose_truth, truth_files, truth_place
from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.npy import decode_npy, npy_shape
from vlm_rescore.storage.tree import Folder, Tree

I2T, T2I = "score_i2t.npy", "score_t2i.npy"
_TRUTH_DESCRIPTION = "the split's annotations, a list of {image or video, caption},"
_RECALLS = {1: "r1", 5: "r5", 10: "r10"}
_Matrix = NDArray[Any]


class _Loaded(NamedTuple):
    """A result's ground truth, and a function that reads each direction's scores as images by texts."""

    truth_file: File
    image_of_text: Indices
    read_i2t: Callable[[], _Matrix]
    read_t2i: Callable[[], _Matrix]


class _Entry(msgspec.Struct):
    """An image or a video of the annotations, with its captions."""

    caption: str | list[str]


class Retrieval(Benchmark[_Loaded]):
    """LAVIS's retrieval task."""

    name = "lavis-retrieval"
    looks_for = f"{I2T} or {T2I}"
    columns: ClassVar[Mapping[str, pl.DataType]] = {"rank": WHOLE, **dict.fromkeys(_RECALLS.values(), FLAG)}

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return the result in a folder that has either score matrix."""
        matrices = folder.pick(I2T, T2I)
        if not matrices:
            return []
        # A LAVIS job's folder holds `result/` and the log of its scores, `evaluate.txt`.
        job = tree[folder.at.parent] if folder.at.name == "result" else folder
        return [ResultFiles(folder.at, matrices, published=job.pick("evaluate.txt"), run=job.at)]

    def given(self, path: Location, tree: Tree) -> ResultFiles:
        """Return the result that the user means by a matrix, its folder or its job folder."""
        if path.name in (I2T, T2I):
            return super().given(path.file().parent, tree)
        if not path.is_folder():
            remedy = f"Name the folder that holds {I2T} and {T2I}."
            raise Refusal(Cause.NOT_ONE_RESULT, path.file(), "its name does not say which direction it scores", remedy)
        return super().given(path / "result" if "result" in tree[path].folders else path, tree)

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the JSON files that may hold the annotations."""
        return truth_files(truth_place(result, place), tree, ".json", _TRUTH_DESCRIPTION)

    def load(self, result: ResultFiles) -> _Loaded:
        """Return the ground truth file, each text's image, and a function that reads the matrix of each direction.

        A matrix can be 500 MB, so only one is in memory at a time.
        """
        # If only one matrix was saved, it serves both directions.
        i2t_file, t2i_file = result.predictions[0], result.predictions[-1]
        sides = set(npy_shape(i2t_file))

        # The annotations that fit best are those whose numbers of images and texts equal the matrix's sides.
        def agreement(file: File) -> float:
            return len(sides & set(_matrix_shape(_read_image_of_text(file)))) / max(len(sides), 1)

        truth = choose_truth(result, agreement, _TRUTH_DESCRIPTION)
        image_of_text = _read_image_of_text(truth)

        def images_by_texts(file: File) -> _Matrix:
            matrix = decode_npy(file.read(), file)
            images, texts = _matrix_shape(image_of_text)
            expected = (images, texts) if file.name == I2T else (texts, images)
            if matrix.shape != expected:
                detail = f"its shape is {matrix.shape}, but {truth} requires {expected}"
                raise Refusal(
                    Cause.WRONG_LENGTH, file, detail, "Save the whole matrix, and give the ground truth of its split."
                )
            if np.isnan(matrix.max()):
                raise Refusal(Cause.NAN_SCORES, file, f"{np.isnan(matrix).sum():,} scores are NaN", "Evaluate again.")
            return matrix if file.name == I2T else matrix.T

        return _Loaded(truth, image_of_text, lambda: images_by_texts(i2t_file), lambda: images_by_texts(t2i_file))

    def score(self, loaded: _Loaded) -> Scored:
        """Return a row for each image and each text, with the rank of its correct match."""
        truth, image_of_text, read_i2t, read_t2i = loaded
        images = np.arange(image_of_text[-1] + 1)
        tables = [
            _rank_rows("txt", query="image", images=images, ranks=_caption_ranks(read_i2t(), image_of_text)),
            _rank_rows("img", query="text", images=image_of_text, ranks=_image_ranks(read_t2i(), image_of_text)),
        ]
        return Scored(pl.concat(tables), f"{self.name}-{truth.stem}")

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the recall at 1, 5 and 10 and their means, under the names that LAVIS gives them.

        `txt` is the retrieval of texts for an image, and `img` is that of the image for a text.
        """
        terms: dict[str, list[Mean]] = {}
        for subset in ("txt", "img"):
            terms |= {f"{subset}_{column}": [Mean(column, subset)] for column in _RECALLS.values()}
            terms[f"{subset}_r_mean"] = [Mean(column, subset) for column in _RECALLS.values()]
        terms |= {"r_mean": terms["txt_r_mean"] + terms["img_r_mean"], "agg_metrics": terms["txt_r_mean"]}
        return [
            Metric(key, means, scale=100, headline=key in ("txt_r1", "img_r1", "r_mean"))
            for key, means in terms.items()
        ]

    def published(self, result: ResultFiles, scored: Scored) -> Mapping[str, object]:
        """Return the scores that `evaluate.txt` reports."""
        return logged_scores(replace(result, name=result.folder.name), {"txt_r1"})


def _rank_rows(subset: str, query: str, images: Indices, ranks: Indices) -> pl.DataFrame:
    """Return a row for each query of one direction, with its rank and its recalls. Its image is its cluster."""
    ids = [f"{query} {number}" for number in range(len(ranks))]
    recalls = {column: ranks <= k for k, column in _RECALLS.items()}
    return rows_of(ids, subset, cluster=images.astype(str), rank=ranks, **recalls)


def _caption_ranks(scores: _Matrix, image_of_text: Indices) -> Indices:
    """Return the rank, among all captions, of the best of each image's own captions.

    `scores` is images by captions, and `image_of_text` gives each caption's image, in ascending order. A tie with
    another image's caption counts against the correct match, so a constant matrix ranks it last.
    """
    match_scores = scores[image_of_text, np.arange(len(image_of_text))]
    first_caption_of_image = np.flatnonzero(np.diff(image_of_text, prepend=-1))
    best = np.maximum.reduceat(match_scores, first_caption_of_image)
    matches_at_best = np.bincount(image_of_text[match_scores == best[image_of_text]])
    wrong_captions_ahead = np.count_nonzero(scores >= best[:, None], axis=1) - matches_at_best
    return np.asarray(1 + wrong_captions_ahead)


def _image_ranks(scores: _Matrix, image_of_text: Indices) -> Indices:
    """Return the rank of each text's image among all images. A tie counts against the correct match."""
    return np.asarray(np.count_nonzero(scores >= scores[image_of_text, np.arange(len(image_of_text))], axis=0))


def _matrix_shape(image_of_text: Indices) -> tuple[int, int]:
    """Return the number of images and the number of texts."""
    return int(image_of_text[-1]) + 1, len(image_of_text)


def _read_image_of_text(file: File) -> Indices:
    """Return the index of each caption's image in the annotations."""
    counts = [1 if isinstance(entry.caption, str) else len(entry.caption) for entry in read_json(file, list[_Entry])]
    if not counts or 0 in counts:
        raise Refusal(
            Cause.UNEXPECTED_CONTENT, file, "it is empty, or an entry has no caption", "Restore the annotations."
        )
    return np.repeat(np.arange(len(counts)), counts)
