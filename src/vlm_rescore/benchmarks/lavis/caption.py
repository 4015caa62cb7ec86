"""Score captions with the tokenizer and the scorers of pycocoevalcap, which need the `captions` extra and Java."""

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

from vlm_rescore.benchmarks.lavis.folders import JsonResults, check_known_ids, merge_shards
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

_TRUTH_DESCRIPTION = "the COCO-style caption annotations"
_MIN_CORPUS_SIZE = 50
_BLEU = ("length", "reference_length", *(f"{kind}_{n}" for n in range(1, 5) for kind in ("matched", "ngrams")))
_Captions = dict[str, list[str]]


class _Loaded(NamedTuple):
    """Each image's predicted caption and reference captions."""

    captions: _Captions
    references: _Captions
    truth_file: File
    warnings: list[ResultWarning]


class _Caption(msgspec.Struct):
    """A predicted caption or a reference caption."""

    image_id: int | str
    caption: str


class _Annotations(msgspec.Struct):
    """A COCO-style file of reference captions."""

    annotations: list[_Caption]


class Caption(JsonResults[_Loaded]):
    """LAVIS's captioning task."""

    name = "lavis-caption"
    looks_for = "result/<name>.json with image_id and caption"
    protocol = 3
    keys = ("image_id", "caption")
    columns: ClassVar[Mapping[str, pl.DataType]] = dict.fromkeys((*_BLEU, "METEOR", "ROUGE_L", "CIDEr", "SPICE"), REAL)

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the JSON files that may hold the reference captions."""
        return truth_files(truth_place(result, place), tree, ".json", _TRUTH_DESCRIPTION)

    def load(self, result: ResultFiles) -> _Loaded:
        """Read the predicted captions, and the references of their images."""
        if not importlib.util.find_spec("pycocoevalcap") or not shutil.which("java"):
            detail = "scoring captions needs pycocoevalcap and Java"
            raise Skipped(Cause.MISSING_EXTRA, result.predictions[0], detail, "Install the `captions` extra, and Java.")
        rows, warnings = merge_shards(result, list[_Caption], lambda row: row.image_id)
        file = choose_truth(
            result, lambda file: len(_references(file).keys() & rows.keys()) / len(rows), _TRUTH_DESCRIPTION
        )
        references = _references(file)
        check_known_ids(result, rows, references, file)
        if len(rows) < len(references):
            warnings.append(SomeImagesCaptioned(len(rows), len(references)))
        if len(rows) < _MIN_CORPUS_SIZE:
            warnings.append(CorpusTooSmall(len(rows)))
        captions = {image: [row.caption] for image, row in rows.items()}
        return _Loaded(captions, {image: references[image] for image in rows}, file, warnings)

    def score(self, loaded: _Loaded) -> Scored:
        """Return each image's scores, and its counts for corpus BLEU."""
        from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.meteor.meteor import Meteor
        from pycocoevalcap.rouge.rouge import Rouge

        captions, references = _tokenized(loaded.captions), _tokenized(loaded.references)
        bleu = []
        for image, (caption,) in captions.items():
            counts = cook_test(caption, cook_refs(references[image]), eff="closest")
            ngrams = chain.from_iterable(zip(counts["correct"], counts["guess"], strict=True))
            bleu.append((counts["testlen"], counts["reflen"], *ngrams))
        # Each scorer returns the corpus's score and the images' scores. Corpus METEOR is not the mean of the images',
        # so every row holds the corpus's value.
        rows = rows_of(
            list(captions),
            METEOR=Meteor().compute_score(references, captions)[0],
            ROUGE_L=Rouge().compute_score(references, captions)[1],
            CIDEr=Cider().compute_score(references, captions)[1],
            SPICE=pl.Series(_spice(references, captions), dtype=REAL),
        )
        rows = rows.hstack(pl.DataFrame(bleu, dict.fromkeys(_BLEU, REAL), orient="row"))
        is_partial = any(warning.makes_result_partial for warning in loaded.warnings)
        return Scored(rows, f"{self.name}-{loaded.truth_file.stem}", loaded.warnings, partial=is_partial)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return BLEU, METEOR, ROUGE-L, CIDEr, any SPICE, and LAVIS's sum of BLEU-4 and CIDEr."""
        counts = [Mean(column) for column in _BLEU]
        return [
            *(Metric(f"Bleu_{n}", counts, partial(_bleu, n), headline=n == 4) for n in range(1, 5)),
            # METEOR is computed on the whole corpus, so every row holds the same value.
            Metric("METEOR", [Mean("METEOR")], by_row=False),
            *(Metric(key, [Mean(key)]) for key in ("ROUGE_L", "CIDEr", "SPICE") if rows[key].count()),
            Metric("agg_metrics", [*counts, Mean("CIDEr")], lambda means: _bleu(4, means) + means[-1], headline=False),
        ]


def _bleu(order: int, means: Floats) -> float:
    """Return corpus BLEU over n-grams of up to `order` words.

    `means` holds averages over the images: the caption's length, the reference's length, and then the matched and the
    total n-grams for each n from 1 to 4.
    """
    length, reference_length = means[0], means[1]
    matched, ngrams = means[2::2], means[3::2]
    precisions = [matched[n] / ngrams[n] if ngrams[n] else 0.0 for n in range(order)]
    brevity = math.exp(min(0.0, 1 - reference_length / length)) if length else 0.0
    return float(math.prod(precisions) ** (1 / order) * brevity)


def _tokenized(captions: _Captions) -> _Captions:
    """Return the captions after the official tokenizer.

    It is fed through a pipe, because its own wrapper writes into site-packages, which may be read-only.
    """
    from pycocoevalcap.tokenizer import ptbtokenizer

    jar = os.path.join(os.path.dirname(ptbtokenizer.__file__), ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    # Any line break inside a caption would shift the captions of all the later images.
    lines = [" ".join(text.split()) + "\n" for texts in captions.values() for text in texts]
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    process = subprocess.run(command, input="".join(lines), capture_output=True, encoding="utf-8", check=False)
    if process.returncode or process.stdout.count("\n") != len(lines):
        raise Failure(Cause.TOKENIZER_FAILED, jar, process.stderr[-300:], "Check that Java runs here.")
    tokens = (line.rstrip().split(" ") for line in process.stdout.split("\n"))
    texts = (" ".join(word for word in words if word not in ptbtokenizer.PUNCTUATIONS) for words in tokens)
    return {image: list(islice(texts, len(image_captions))) for image, image_captions in captions.items()}


def _spice(references: _Captions, captions: _Captions) -> list[float | None]:
    """Return each image's SPICE if VLM_RESCORE_SPICE is 1. It is off by default, since it downloads CoreNLP."""
    if os.environ.get("VLM_RESCORE_SPICE") != "1":
        return [None] * len(captions)
    from pycocoevalcap.spice.spice import Spice

    _, scores_in_id_order = Spice().compute_score(references, captions)
    by_image = dict(zip(sorted(captions), scores_in_id_order, strict=True))
    return [by_image[key]["All"]["f"] for key in captions]


def _references(file: File) -> _Captions:
    """Return each image's reference captions."""
    references: _Captions = {}
    for entry in read_json(file, _Annotations).annotations:
        references.setdefault(str(entry.image_id), []).append(entry.caption)
    return references
