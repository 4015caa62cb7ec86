"""Captioning, with the tokenizer and scorers of pycocoevalcap (extra `captions`; needs Java)."""

from __future__ import annotations

import importlib.util
import math
import os
import shutil
import subprocess
from collections.abc import Mapping
from functools import partial
from itertools import chain, islice
from typing import ClassVar, NamedTuple

import msgspec
import polars as pl

from vlm_rescore.benchmarks.lavis.folders import JsonResults, check_known, merged
from vlm_rescore.benchmarks.scored import REAL, Scored, rows_of
from vlm_rescore.benchmarks.truth_files import choose_truth, truth_files, truth_place
from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.benchmarks import CorpusTooSmall, SomeImagesCaptioned
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree

_TRUTH = "the COCO-style caption annotations"
_SMALLEST_CORPUS = 50
_BLEU = ("length", "reference_length", *(f"{kind}_{n}" for n in range(1, 5) for kind in ("matched", "ngrams")))
_Captions = dict[str, list[str]]


class _Loaded(NamedTuple):
    said: _Captions
    references: _Captions
    truth_file: File
    warnings: list[ResultWarning]


class _Caption(msgspec.Struct):
    image_id: int | str
    caption: str


class _Annotations(msgspec.Struct):
    annotations: list[_Caption]


class Caption(JsonResults[_Loaded]):
    name = "lavis-caption"
    looks_for = "result/<name>.json with image_id and caption"
    protocol = 3
    keys = ("image_id", "caption")
    columns: ClassVar[Mapping[str, pl.DataType]] = dict.fromkeys((*_BLEU, "METEOR", "ROUGE_L", "CIDEr", "SPICE"), REAL)

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        return truth_files(truth_place(result, place), tree, ".json", _TRUTH)

    def load(self, result: ResultFiles) -> _Loaded:
        if not importlib.util.find_spec("pycocoevalcap") or not shutil.which("java"):
            detail = "scoring captions needs pycocoevalcap and Java"
            raise Skipped(Cause.MISSING_EXTRA, result.predictions[0], detail, "Install the `captions` extra, and Java.")
        rows, warnings = merged(result, list[_Caption], lambda row: row.image_id)
        file = choose_truth(result, lambda file: len(_references(file).keys() & rows.keys()) / len(rows), _TRUTH)
        references = _references(file)
        check_known(result, rows, references, file)
        if len(rows) < len(references):
            warnings.append(SomeImagesCaptioned(len(rows), len(references)))
        if len(rows) < _SMALLEST_CORPUS:
            warnings.append(CorpusTooSmall(len(rows)))
        said = {image: [row.caption] for image, row in rows.items()}
        return _Loaded(said, {image: references[image] for image in rows}, file, warnings)

    def score(self, loaded: _Loaded) -> Scored:
        from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.meteor.meteor import Meteor
        from pycocoevalcap.rouge.rouge import Rouge

        said, references = _tokenized(loaded.said), _tokenized(loaded.references)
        bleu = []
        for image, (caption,) in said.items():
            counts = cook_test(caption, cook_refs(references[image]), eff="closest")
            ngrams = chain.from_iterable(zip(counts["correct"], counts["guess"], strict=True))
            bleu.append((counts["testlen"], counts["reflen"], *ngrams))
        rows = rows_of(
            list(said),
            METEOR=Meteor().compute_score(references, said)[0],
            ROUGE_L=Rouge().compute_score(references, said)[1],
            CIDEr=Cider().compute_score(references, said)[1],
            SPICE=pl.Series(_spice(references, said), dtype=REAL),
        )
        rows = rows.hstack(pl.DataFrame(bleu, dict.fromkeys(_BLEU, REAL), orient="row"))
        is_partial = any(warning.makes_result_partial for warning in loaded.warnings)
        return Scored(rows, f"{self.name}-{loaded.truth_file.stem}", loaded.warnings, partial=is_partial)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        counts = [Mean(column) for column in _BLEU]
        return [
            *(Metric(f"Bleu_{n}", counts, partial(_bleu, n), headline=n == 4) for n in range(1, 5)),
            Metric("METEOR", [Mean("METEOR")], by_row=False),
            *(Metric(key, [Mean(key)]) for key in ("ROUGE_L", "CIDEr", "SPICE") if rows[key].count()),
            Metric("agg_metrics", [*counts, Mean("CIDEr")], lambda means: _bleu(4, means) + means[-1], headline=False),
        ]


def _bleu(order: int, means: Floats) -> float:
    """Corpus BLEU from the mean of each count in `_BLEU`."""
    precisions = [means[2 * n] / means[2 * n + 1] if means[2 * n + 1] else 0.0 for n in range(1, order + 1)]
    brevity = math.exp(min(0.0, 1 - means[1] / means[0])) if means[0] else 0.0
    return float(math.prod(precisions) ** (1 / order) * brevity)


def _tokenized(captions: _Captions) -> _Captions:
    """The official tokenizer, fed through a pipe: its own wrapper writes into site-packages, which may be read-only."""
    from pycocoevalcap.tokenizer import ptbtokenizer

    jar = os.path.join(os.path.dirname(ptbtokenizer.__file__), ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    # Any line break inside a caption would hand every later image its neighbour's caption.
    lines = [" ".join(text.split()) + "\n" for texts in captions.values() for text in texts]
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    done = subprocess.run(command, input="".join(lines), capture_output=True, encoding="utf-8", check=False)
    if done.returncode or done.stdout.count("\n") != len(lines):
        raise Failure(Cause.TOKENIZER_FAILED, jar, done.stderr[-300:], "Check that Java runs here.")
    tokens = (line.rstrip().split(" ") for line in done.stdout.split("\n"))
    texts = (" ".join(word for word in words if word not in ptbtokenizer.PUNCTUATIONS) for words in tokens)
    return {image: list(islice(texts, len(own))) for image, own in captions.items()}


def _spice(references: _Captions, said: _Captions) -> list[float | None]:
    """Only on request, since its first use downloads Stanford CoreNLP."""
    if os.environ.get("VLM_RESCORE_SPICE") != "1":
        return [None] * len(said)
    from pycocoevalcap.spice.spice import Spice

    by_image = dict(zip(sorted(said), Spice().compute_score(references, said)[1], strict=True))
    return [by_image[key]["All"]["f"] for key in said]


def _references(file: File) -> _Captions:
    references: _Captions = {}
    for entry in read_json(file, _Annotations).annotations:
        references.setdefault(str(entry.image_id), []).append(entry.caption)
    return references
