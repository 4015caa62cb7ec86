"""The one place where the words of each note and each finding are checked. Other tests assert on the records."""

import pytest

from vlm_rescore.core.actions import (
    MetadataIsBuilt,
    MetadataWritten,
    MetricsFilesReplaced,
    OrphanFlaggedAsStale,
    ReportWritten,
    TransformsWritten,
    TransformWritten,
)
from vlm_rescore.core.warnings.base import Message
from vlm_rescore.core.warnings.benchmarks import (
    CorpusTooSmall,
    ImagesUnanswered,
    ImagesWithoutBox,
    NotTenAnswers,
    OtherSequences,
    SomeImagesCaptioned,
    SomeRetrievalSplits,
    TiedAssignments,
)
from vlm_rescore.core.warnings.comparison import (
    Confounded,
    CopiesCountOnce,
    FileIsDamaged,
    FileIsMissing,
    GapsInCurve,
    LabelUnmatched,
    NoBaselineLine,
    NoCounterpart,
    NoCurve,
    NoSpread,
    NothingShared,
    OnlySeedsDiffer,
    PartlyShared,
    ResultsArePartial,
    RootIsGone,
    RowsAreGone,
    SameAnswers,
    ScoresAreOutdated,
    SeveralAtAStep,
    SeveralResultsARun,
    StandingChanged,
    TooFewExamples,
    TooFewRuns,
    UnlikeExampleSets,
    WithoutScore,
)
from vlm_rescore.core.warnings.decoding import (
    AnswersContradictName,
    AnswersTooLong,
    BenchmarkIsClicks,
    CallsFailed,
    DecodingOfTrainingRun,
    IndistinguishableDecoding,
    PointsOnBoxSet,
    RepliesCutOff,
    ResizingUnknown,
    SavedPredictionsScored,
    ScalesAreMixed,
    TransformContradictsConfig,
    WholeImageAssumed,
)
from vlm_rescore.core.warnings.discovery import (
    BrokenLink,
    LogsLeftOut,
    MisplacedRankFiles,
    NotSearched,
    OutOfReach,
    PickleNotLoaded,
    SameFolder,
    SetAside,
    SymlinkLoop,
    TolokaWithoutHeader,
    UnknownLavisFile,
    UnreadableFile,
    UnreadableFolder,
)
from vlm_rescore.core.warnings.examples import (
    ExamplesUnanswered,
    LastAnswerCounts,
    MatchedByContent,
    NonstandardBoxes,
    NoRefusalRows,
    OneShard,
    PartialRun,
    PartOfSplit,
    PolygonsRepaired,
    RanksDisagree,
    RepeatedRows,
    RowsAmbiguous,
    RowsDifferFromSet,
    RowsOutsideSplit,
    RowsUnidentified,
    ScreenSpotVersionUnknown,
    ShardsDisagree,
    SizesUnknown,
    SplitUnknown,
    TruthJoined,
    TruthUnitsInferred,
)
from vlm_rescore.core.warnings.published import FilesMayNotMatch, PublishedDiffers, PublishedUnreadable
from vlm_rescore.grounding.audit import findings
from vlm_rescore.grounding.audit.findings import AuditFindings, Undecided
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.reports import audits, wording

PADDED, CROPPED = Decoding.named("letterbox"), Decoding.named("resize-crop", "llava")
DRIFT = findings.Drift((0.9, 1), (0.05, 0))
NOTES = [
    (
        RepliesCutOff(5, 30),
        "5 of 30 replies end inside their reasoning, and count as misses; "
        "a higher token limit may have let them answer",
    ),
    (
        IndistinguishableDecoding("--answers a", 0.5),
        "the answers cannot tell its decoding from --answers a, which would give 50.00",
    ),
    (SavedPredictionsScored("pred"), "the predictions that its script saved in pred were scored as they stand"),
    (
        DecodingOfTrainingRun(),
        "its answers have drifted from their targets; it keeps the decoding of its training run",
    ),
    (LastAnswerCounts(2), "it repeats 2 examples with different answers, of which the last counts"),
    (OneShard(), "by its name it is one shard of several; name its folder to score them together"),
    (TruthJoined("gt.json", "id"), "its ground truth is from gt.json, joined by id"),
    (
        BenchmarkIsClicks("points", "a b.json"),
        "this is IoU, and the benchmark's own figure is clicks: vlm-rescore score points 'a b.json'",
    ),
    (
        PointsOnBoxSet(),
        "these are points in RefCOCO's boxes, which is not RefCOCO's accuracy and is never ranked with it",
    ),
    (
        TruthUnitsInferred("percent"),
        "its true boxes were read as percent of their images, since they do not fit as pixels",
    ),
    (SizesUnknown(), "no image's size is known, so only decodings that need none were considered"),
    (PolygonsRepaired(2), "a conversion from xywh had moved a corner of its 2 polygons, which was undone"),
    (NoRefusalRows(), "it lacks OSWorld-G's 54 rows with no target, which changes the score"),
    (
        ScreenSpotVersionUnknown(),
        "its rows are in both ScreenSpot and ScreenSpot-v2, which they cannot tell apart",
    ),
    (RowsDifferFromSet("screenspot", 1), "the true box of 1 row is not in screenspot; the file's own was used"),
    (
        RowsUnidentified(1, 9),
        "left out 1 of its 9 rows, which have no target and cannot be identified",
    ),
    (RowsAmbiguous(2), "the instruction of 2 rows repeats in the set; each is graded alike as any such example"),
    (ExamplesUnanswered(1, 9), "1 of the truth's 9 examples have no answer, and are left out"),
    (LogsLeftOut("captions", ["a.jsonl"]), "left out 1 log of captions: a.jsonl"),
    (
        AnswersContradictName("--answers a", "--answers b"),
        "its model's name calls for --answers a, but the answers clearly fit --answers b, which was used",
    ),
    (
        ResizingUnknown(True, 0.5),
        "neither the log nor the answers tell how often the harness resized each image; "
        "twice was assumed, and once would give 50.00",
    ),
    (
        CallsFailed(2, 10, 0.75),
        "2 of 10 calls to the model failed, and count as misses; without them the accuracy is 75.00",
    ),
    (OrphanFlaggedAsStale("a.json"), "Marked as stale, since no result writes it any more: a.json"),
    (FileIsMissing("a"), "a is missing, so what it held is not ranked. Copy the whole store, or `run` again"),
    (CopiesCountOnce("a", ["b"]), "a has the same answers as 1 other run (b), so they count once"),
    (
        ResultsArePartial(["a"]),
        "1 partial result (a): a score on a part of a split is not that split's score",
    ),
    (
        TooFewExamples("a", "val", 40, 2000),
        "a is left out of the curves of val: it has 40 examples, and others 2,000",
    ),
    (GapsInCurve("a", "val", [200, 400]), "a has no score on val at 2 steps (200, 400)"),
    (SameAnswers("b", "a"), "b has the very answers of a, as after --reuse, and is counted once"),
    (
        TransformContradictsConfig("letterbox", None),
        "image_transform.json says letterbox and was used, but the config has no image_resize_strategy; the "
        "original backfill script wrote letterbox whenever it found none",
    ),
    (
        TransformContradictsConfig("letterbox", "resize-crop"),
        "image_transform.json says letterbox and was used, but the config says resize-crop",
    ),
    (WholeImageAssumed(), "no --frame was named, so answers were taken to span the whole image (resize-naive)"),
    (AnswersTooLong(2, 1024), "2 answers are over the limit of 1,024 bytes, and invalid"),
    (
        ScalesAreMixed(40, 80),
        "the scales are mixed: 33% of the answers (40) are fractions, and the others are larger numbers",
    ),
    (
        ScoresAreOutdated(["crop"], "it clamped"),
        "the stored scores of 1 result (crop) are outdated, and are not ranked: it clamped. `run` rescores them",
    ),
    (
        MetricsFilesReplaced(["a.json", "b.json"]),
        "Removed 2 metrics files of ours that files with other names replace: a.json and 1 more",
    ),
    (RepeatedRows(1), "left out 1 exact repeat of earlier rows"),
    (
        RanksDisagree(["7"]),
        "it has 1 id with different answers in different rank files (7); the file that sorts last was used",
    ),
    (
        ShardsDisagree(["7", "8"]),
        "it has different answers for 2 ids (7, 8) in different shards; the first was used",
    ),
    (
        MatchedByContent("metadata-full.json"),
        "its ids are not those of metadata-full.json, so rows were matched by expression and box",
    ),
    (PartialRun(300, 10834), "it is a partial run (--limit or --offset), of 300 of its task's 10,834 rows"),
    (
        RowsOutsideSplit("refcoco_val", 10, 50),
        "10 of its 50 rows for refcoco_val are not in that standard split, and are left out. The published figure"
        " counts them, and old and new do not",
    ),
    (PartOfSplit("refcoco_val", 300, 10834), "it has 300 of the 10,834 examples of refcoco_val"),
    (NonstandardBoxes(), "its boxes are in no standard split"),
    (
        SplitUnknown(),
        "its boxes are RefCOCO's, but do not tell which split: put one such as refcoco+_val in the file's name",
    ),
    (
        PublishedUnreadable("metrics.json", "it is empty"),
        "the published figures are unknown: metrics.json: it is empty",
    ),
    (
        PublishedDiffers("accuracy", 0.5, 0.25),
        "the published figures match neither old nor new: accuracy is 0.5, and recomputed 0.25",
    ),
    (
        FilesMayNotMatch("a is older than b"),
        "a is older than b, and no published figure shows that they belong together",
    ),
    (ImagesUnanswered(1, 2), "1 of 2 images have no row, and score 0"),
    (ImagesWithoutBox(1, 2), "1 of 2 images have an empty or reversed box, and score 0"),
    (
        SomeRetrievalSplits(2, 23),
        "retrieval/* is the mean of only 2 of 23 splits, so not the leaderboard's figure",
    ),
    (
        TiedAssignments(1, 0, 100),
        "tied scores decide the assignment of 1 image, and the leaderboard's solver breaks ties otherwise: its "
        "localization/gt_bbox may be anywhere from 0.00 to 100.00",
    ),
    (SomeImagesCaptioned(20, 5000), "scored on the 20 of 5,000 images that have a prediction"),
    (CorpusTooSmall(1), "CIDEr needs a corpus, to weigh words by their rarity, so means nothing on 1 image"),
    (NotTenAnswers(3), "it was scored as A-OKVQA, though 3 of its questions do not have ten answers"),
    (OtherSequences("val_p2", ["s02"]), "only val_p2 was scored, and not s02"),
    (SameFolder("alias", "real"), "alias is the same folder as real, and is counted once"),
    (SymlinkLoop("loop"), "loop is a symlink loop, and was not followed"),
    (BrokenLink("link"), "link is a symlink that leads nowhere"),
    (NotSearched("private", "it is closed"), "private was not searched: it is closed"),
    (
        UnreadableFolder("run", "run/a", "it is closed"),
        "run may hold a result, and was left out: run/a: it is closed",
    ),
    (UnreadableFile("a.zip", "it is cut"), "a.zip may be a result, and was left out: it is cut"),
    (MisplacedRankFiles("stray", "LAYOUT"), "stray has rank files, and was left out: they must be in LAYOUT"),
    (PickleNotLoaded("a.pkl"), "a.pkl is a pickle, which is never loaded. Save it as .tsv or .json"),
    (
        UnknownLavisFile("a.json", ["id"]),
        "a.json may be a LAVIS result, and was skipped: no task that we know has the keys id",
    ),
    (UnknownLavisFile("a.json", []), "a.json may be a LAVIS result, and was skipped: it is empty or garbled"),
    (
        TolokaWithoutHeader("answer.csv"),
        "answer.csv may be a Toloka result, and was skipped: it has no header with image and left",
    ),
    (OutOfReach(["linked"]), "1 result out of reach, and kept as last seen: linked"),
    (
        SetAside("a.parquet", "damaged/a"),
        "a.parquet was damaged, and is now damaged/a. What the tree still has of it is scored again.",
    ),
    (MetadataWritten("v2.json", True, False), "Wrote v2.json, to follow a change in its inputs"),
    (MetadataIsBuilt("refcoco"), "refcoco is built already"),
    (TransformWritten("a.json", "letterbox"), "a.json: letterbox"),
    (TransformsWritten(0, False), "No transform needed writing"),
    (TransformsWritten(2, True), "Would write image_transform.json for 2 results"),
    (ReportWritten("report.html"), "Wrote report.html"),
    (WithoutScore({"lost": "missing config"}), "1 result without a score: lost (missing config)"),
    (
        UnlikeExampleSets("refcoco", "accuracy", {60: "full", 20: "slim"}),
        "refcoco was scored on different example sets (accuracy: 20 examples for slim, 60 examples for full); "
        "--baseline compares runs on the examples that they share",
    ),
    (
        RootIsGone("/runs"),
        "/runs is gone, so its results are not ranked. If it moved, tell `store move` where to",
    ),
    (
        FileIsDamaged("a.parquet"),
        "a.parquet is damaged, and what it holds is left out. Delete it, or `run` to set it aside",
    ),
    (NoCounterpart("base", "ocid-ref-full"), "base has no ocid-ref-full result, so none is compared"),
    (RowsAreGone("a", "b"), "a is not compared with b: the rows of one were pruned, or are damaged"),
    (NothingShared("a", "b"), "a is not compared with b: they share no example"),
    (
        PartlyShared("a", "b", 40, 120, 40),
        "a has 40 examples and b has 120; they are compared on the 40 that they share",
    ),
    (
        OnlySeedsDiffer(["x1"]),
        "x1: the config is the baseline's, so the star shows only how much seeds differ. With --by and a config "
        "field, the variation between runs is counted",
    ),
    (StandingChanged("a", "scored", "blocked"), "a: scored in the first batch, blocked in the second"),
    (TooFewRuns("crop", 1), "crop has 1 run, too few to tell how much runs vary, so there is no interval"),
    (NoSpread(), "some groups' runs all have the same figure, as copies would, so there is no interval"),
    (
        SeveralResultsARun("crop", "RefCOCO"),
        "some runs of crop have several RefCOCO results, and count with their mean",
    ),
    (LabelUnmatched("seed", ["base"]), "the label seed does not match 1 run: base"),
    (SeveralAtAStep("a", 1000, "a/b"), "a has several results on one split at step 1,000, and a/b was used"),
    (NoBaselineLine("base", "val"), "base has no result on the examples of val, so there it has no line"),
    (NoCurve("a", "val"), "a has no curve on val: its checkpoints share no example, or the rows of one are gone"),
    (Confounded("crop", "naive", ["lr"]), "crop also differs from naive in lr, which may be what matters"),
]
FINDINGS = [
    (
        findings.Fits(PADDED, 0.75),
        "letterbox with strict answers reaches 75.0% in image space, with no systematic error, and no other "
        "reading fits better",
    ),
    (
        findings.AlternativeFitsBetter(CROPPED, 0.9, 0.5, 0.25),
        "resize-crop with llava answers reaches 50.0% at IoU 0.9 in image space, against 25.0% as scored",
    ),
    (
        findings.UnexplainedDrift(DRIFT, PADDED),
        "letterbox with strict answers comes nearest, but the answers are systematically off (x is 0.90 times the "
        "truth's, +0.05; y is 1.00 times the truth's, +0.00), and no known scale, frame or max_pixels explains it",
    ),
    (
        findings.PossibleDrift(DRIFT),
        "the answers may be systematically off (x is 0.90 times the truth's, +0.05; "
        "y is 1.00 times the truth's, +0.00)",
    ),
    (
        findings.CloseAlternative(PADDED, CROPPED),
        "letterbox with strict answers and resize-crop with llava answers fit about equally well",
    ),
    (findings.UnreadBoxes(0.25), "25% of the answers hold coordinates that were not read"),
    (findings.TooFewImages(20), "too few examples: it takes 20 images"),
    (
        Undecided.DOES_NOT_LOCALIZE,
        "the model does not localize: no reading beats the same answers shuffled across images",
    ),
    (Undecided.NOTHING_FITS, "no known reading makes sense of them"),
    (Undecided.SQUARE_IMAGES, "the images are square, or nearly, so the frames give the same boxes"),
    (Undecided.MIXED_SCALES, "one reading cannot suit both"),
    (Undecided.TOO_FEW_HITS, "too few answers hit to rule out a systematic error"),
]


def test_every_note_is_here():
    kinds = {kind for family in Message.__subclasses__() for kind in family.__subclasses__()}
    assert kinds == {type(note) for note, _ in NOTES}


@pytest.mark.parametrize(("note", "words"), NOTES, ids=[note.code for note, _ in NOTES])
def test_a_note(note, words):
    assert wording.sentence(note) == words


def in_words(finding, read_share=1.0, few_read=None):
    found = AuditFindings(
        verdict="inconclusive",
        finding=finding,
        suggested=None,
        is_clear=True,
        fits=(),
        read_share=read_share,
        few_read=few_read,
        mixed_scales=None,
        is_possible=True,
        indistinguishable=None,
        words=BoxKind.words,
    )
    return audits.in_words(found).reason


@pytest.mark.parametrize(("finding", "words"), FINDINGS)
def test_a_finding(finding, words):
    assert in_words(finding) == words


def test_few_answers_read_comes_first():
    points = findings.FewAnswersRead(AnswerProblem.A_POINT, "[0.4, 0.5]")
    assert in_words(Undecided.NOTHING_FITS, 0, points).startswith(
        "only 0% of the answers were read as boxes (most are points, and not boxes, such as '[0.4, 0.5]'); "
    )
