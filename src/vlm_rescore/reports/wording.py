"""Each note in words. No code reads these sentences back, so they can be reworded freely."""

from __future__ import annotations

from vlm_rescore.core.actions import (
    Action,
    MetadataIsBuilt,
    MetadataWritten,
    MetricsFilesReplaced,
    OrphanFlaggedAsStale,
    ReportWritten,
    TransformsWritten,
    TransformWritten,
)
from vlm_rescore.core.commands import score_command
from vlm_rescore.core.warnings.base import BatchWarning, ComparisonWarning, Message, ResultWarning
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
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.runs.configs import POLICY
from vlm_rescore.runs.transforms import TRANSFORM_FILE


def sentence(note: Message) -> str:
    match note:
        case ResultWarning():
            return _warning(note)
        case BatchWarning():
            return _notice(note)
        case ComparisonWarning():
            return _caveat(note)
        case Action():
            return _action(note)
    raise _unworded(note)


def _warning(note: ResultWarning) -> str:
    match note:
        case TransformContradictsConfig(policy, None):
            used = f"{TRANSFORM_FILE} says {policy} and was used, but the config has no {POLICY}"
            return f"{used}; the original backfill script wrote letterbox whenever it found none"
        case TransformContradictsConfig(policy, configured):
            return f"{TRANSFORM_FILE} says {policy} and was used, but the config says {configured}"
        case WholeImageAssumed():
            return "no --frame was named, so answers were taken to span the whole image (resize-naive)"
        case AnswersTooLong(answers, limit):
            return f"{answers:,} answers are over the limit of {limit:,} bytes, and invalid"
        case ScalesAreMixed(fractions, larger):
            share = f"{fractions / (fractions + larger):.0%} of the answers ({fractions:,})"
            return f"the scales are mixed: {share} are fractions, and the others are larger numbers"
        case AnswersContradictName(named, used):
            return f"its model's name calls for {named}, but the answers clearly fit {used}, which was used"
        case ResizingUnknown(twice, other):
            used, unused = ("twice", "once") if twice else ("once", "twice")
            unknown = "neither the log nor the answers tell how often the harness resized each image"
            return f"{unknown}; {used} was assumed, and {unused} would give {100 * other:.2f}"
        case CallsFailed(failed, answers, rest):
            without = "" if rest is None else f"; without them the accuracy is {100 * rest:.2f}"
            return f"{failed:,} of {answers:,} calls to the model failed, and count as misses{without}"
        case RepliesCutOff(cut_off, answers):
            ended = f"{cut_off:,} of {answers:,} replies end inside their reasoning, and count as misses"
            return f"{ended}; a higher token limit may have let them answer"
        case IndistinguishableDecoding(flags, accuracy):
            return f"the answers cannot tell its decoding from {flags}, which would give {100 * accuracy:.2f}"
        case SavedPredictionsScored(field):
            return f"the predictions that its script saved in {field} were scored as they stand"
        case DecodingOfTrainingRun():
            return "its answers have drifted from their targets; it keeps the decoding of its training run"
        case BenchmarkIsClicks(benchmark, file):
            return f"this is IoU, and the benchmark's own figure is clicks: {score_command(benchmark, file)}"
        case PointsOnBoxSet():
            return "these are points in RefCOCO's boxes, which is not RefCOCO's accuracy and is never ranked with it"
        case TruthUnitsInferred(units):
            return f"its true boxes were read as {units} of their images, since they do not fit as pixels"
        case TruthJoined(file_name, key):
            return f"its ground truth is from {file_name}, joined by {key}"
        case SizesUnknown(source):
            size = "size" if source == "image" else "duration"
            return f"no {source}'s {size} is known, so only decodings that need none were considered"
        case PolygonsRepaired(polygons):
            return f"a conversion from xywh had moved a corner of its {count(polygons, 'polygon')}, which was undone"
        case NoRefusalRows():
            return "it lacks OSWorld-G's 54 rows with no target, which changes the score"
        case ScreenSpotVersionUnknown():
            return "its rows are in both ScreenSpot and ScreenSpot-v2, which they cannot tell apart"
        case RowsDifferFromSet(split, rows):
            return f"the true box of {count(rows, 'row')} is not in {split}; the file's own was used"
        case RowsUnidentified(unidentified, rows):
            return f"left out {unidentified:,} of its {rows:,} rows, which have no target and cannot be identified"
        case RowsAmbiguous(rows):
            return (
                f"the instruction of {count(rows, 'row')} repeats in the set; each is graded alike as any such example"
            )
        case ExamplesUnanswered(unanswered, examples):
            return f"{unanswered:,} of the truth's {examples:,} examples have no answer, and are left out"
        case RepeatedRows(rows):
            return f"left out {count(rows, 'exact repeat')} of earlier rows"
        case RanksDisagree(ids):
            which = f"{count(len(ids), 'id')} with different answers in different rank files ({abbreviate(ids)})"
            return f"it has {which}; the file that sorts last was used"
        case ShardsDisagree(ids):
            which = f"{count(len(ids), 'id')} ({abbreviate(ids)})"
            return f"it has different answers for {which} in different shards; the first was used"
        case LastAnswerCounts(examples):
            return f"it repeats {count(examples, 'example')} with different answers, of which the last counts"
        case OneShard():
            return "by its name it is one shard of several; name its folder to score them together"
        case MatchedByContent(metadata):
            return f"its ids are not those of {metadata}, so rows were matched by expression and box"
        case PartialRun(rows, of_the_task):
            return f"it is a partial run (--limit or --offset), of {rows:,} of its task's {of_the_task:,} rows"
        case RowsOutsideSplit(split, outside, rows):
            extra = f"{outside:,} of its {rows:,} rows for {split} are not in that standard split"
            return f"{extra}, and are left out. The published figure counts them, and old and new do not"
        case PartOfSplit(split, examples, size):
            return f"it has {examples:,} of the {size:,} examples of {split}"
        case NonstandardBoxes():
            return "its boxes are in no standard split"
        case SplitUnknown():
            return (
                "its boxes are RefCOCO's, but do not tell which split: put one such as refcoco+_val in the file's name"
            )
        case PublishedUnreadable(file_name, detail):
            return f"the published figures are unknown: {file_name}: {detail}"
        case PublishedDiffers(metric, published, recomputed):
            figures = f"{metric} is {published:.6g}, and recomputed {recomputed or 0:.6g}"
            return f"the published figures match neither old nor new: {figures}"
        case FilesMayNotMatch(detail):
            return f"{detail}, and no published figure shows that they belong together"
        case ImagesUnanswered(unanswered, images):
            return f"{unanswered:,} of {images:,} images have no row, and score 0"
        case ImagesWithoutBox(invalid, images):
            return f"{invalid:,} of {images:,} images have an empty or reversed box, and score 0"
        case SomeRetrievalSplits(scored, offered):
            return f"retrieval/* is the mean of only {scored} of {offered} splits, so not the leaderboard's figure"
        case TiedAssignments(images, lowest, highest):
            return (
                f"tied scores decide the assignment of {count(images, 'image')}, and the leaderboard's solver breaks "
                f"ties otherwise: its localization/gt_bbox may be anywhere from {lowest:.2f} to {highest:.2f}"
            )
        case SomeImagesCaptioned(captioned, images):
            return f"scored on the {captioned:,} of {images:,} images that have a prediction"
        case CorpusTooSmall(images):
            return f"CIDEr needs a corpus, to weigh words by their rarity, so means nothing on {count(images, 'image')}"
        case NotTenAnswers(questions):
            return f"it was scored as A-OKVQA, though {questions:,} of its questions do not have ten answers"
        case OtherSequences(split, others):
            return f"only {split} was scored, and not {abbreviate(others)}"
    raise _unworded(note)


def _notice(note: BatchWarning) -> str:
    match note:
        case SameFolder(folder, counted_as):
            return f"{folder} is the same folder as {counted_as}, and is counted once"
        case SymlinkLoop(link):
            return f"{link} is a symlink loop, and was not followed"
        case BrokenLink(link):
            return f"{link} is a symlink that leads nowhere"
        case NotSearched(folder, detail):
            return f"{folder} was not searched: {detail}"
        case UnreadableFolder(folder, file, detail):
            return f"{folder} may hold a result, and was left out: {file}: {detail}"
        case UnreadableFile(file, detail):
            return f"{file} may be a result, and was left out: {detail}"
        case MisplacedRankFiles(folder, layout):
            return f"{folder} has rank files, and was left out: they must be in {layout}"
        case LogsLeftOut(holding, files):
            return f"left out {count(len(files), 'log')} of {holding}: {abbreviate(files, 2, longest=400)}"
        case PickleNotLoaded(file):
            return f"{file} is a pickle, which is never loaded. Save it as .tsv or .json"
        case UnknownLavisFile(file, keys):
            why = f"no task that we know has the keys {abbreviate(keys, 6)}" if keys else "it is empty or garbled"
            return f"{file} may be a LAVIS result, and was skipped: {why}"
        case TolokaWithoutHeader(file):
            return f"{file} may be a Toloka result, and was skipped: it has no header with image and left"
        case OutOfReach(results):
            return f"{count(len(results), 'result')} out of reach, and kept as last seen: {abbreviate(results)}"
        case SetAside(file, kept_at):
            return f"{file} was damaged, and is now {kept_at}. What the tree still has of it is scored again."
    raise _unworded(note)


def _caveat(note: ComparisonWarning) -> str:
    match note:
        case WithoutScore(reasons):
            results = [f"{title} ({reason})" for title, reason in reasons.items()]
            return f"{count(len(results), 'result')} without a score: {abbreviate(results)}"
        case UnlikeExampleSets(pool, metric, runs):
            sizes = abbreviate([f"{examples:,} examples for {run}" for examples, run in sorted(runs.items())])
            advice = "--baseline compares runs on the examples that they share"
            return f"{pool} was scored on different example sets ({metric}: {sizes}); {advice}"
        case RootIsGone(root):
            return f"{root} is gone, so its results are not ranked. If it moved, tell `store move` where to"
        case ScoresAreOutdated(outdated, why):
            which = f"{count(len(outdated), 'result')} ({abbreviate(outdated)})"
            return f"the stored scores of {which} are outdated, and are not ranked: {why}. `run` rescores them"
        case FileIsDamaged(file):
            return f"{file} is damaged, and what it holds is left out. Delete it, or `run` to set it aside"
        case FileIsMissing(file):
            return f"{file} is missing, so what it held is not ranked. Copy the whole store, or `run` again"
        case SameAnswers(result, counted_as):
            return f"{result} has the very answers of {counted_as}, as after --reuse, and is counted once"
        case CopiesCountOnce(run, copies):
            others = f"{count(len(copies), 'other run')} ({abbreviate(copies, 2, longest=300)})"
            return f"{run} has the same answers as {others}, so they count once"
        case ResultsArePartial(partial):
            which = f"{count(len(partial), 'partial result')} ({abbreviate(partial, 1, longest=300)})"
            return f"{which}: a score on a part of a split is not that split's score"
        case TooFewExamples(result, split, examples, usual):
            return f"{result} is left out of the curves of {split}: it has {examples:,} examples, and others {usual:,}"
        case GapsInCurve(run, split, steps):
            return f"{run} has no score on {split} at {count(len(steps), 'step')} ({abbreviate(steps, 8)})"
        case NoCounterpart(baseline, dataset):
            return f"{baseline} has no {dataset} result, so none is compared"
        case RowsAreGone(result, other):
            return f"{result} is not compared with {other}: the rows of one were pruned, or are damaged"
        case NothingShared(result, other):
            return f"{result} is not compared with {other}: they share no example"
        case PartlyShared(result, other, ours, theirs, shared):
            sizes = f"{result} has {ours:,} examples and {other} has {theirs:,}"
            return f"{sizes}; they are compared on the {shared:,} that they share"
        case OnlySeedsDiffer(seeds):
            return (
                f"{abbreviate(seeds)}: the config is the baseline's, so the star shows only how much seeds differ. "
                "With --by and a config field, the variation between runs is counted"
            )
        case StandingChanged(result, was, now):
            return f"{result}: {was} in the first batch, {now} in the second"
        case TooFewRuns(group, size):
            effect = "there is no interval" if size == 1 else "the interval is very wide"
            return f"{group} has {count(size, 'run')}, too few to tell how much runs vary, so {effect}"
        case NoSpread():
            return "some groups' runs all have the same figure, as copies would, so there is no interval"
        case SeveralResultsARun(group, column):
            return f"some runs of {group} have several {column} results, and count with their mean"
        case LabelUnmatched(label, unmatched):
            return f"the label {label} does not match {count(len(unmatched), 'run')}: {abbreviate(unmatched, 20, 300)}"
        case SeveralAtAStep(run, step, used):
            return f"{run} has several results on one split at step {step:,}, and {used} was used"
        case NoBaselineLine(baseline, split):
            return f"{baseline} has no result on the examples of {split}, so there it has no line"
        case NoCurve(run, split):
            return f"{run} has no curve on {split}: its checkpoints share no example, or the rows of one are gone"
        case Confounded(group, baseline, fields):
            return f"{group} also differs from {baseline} in {abbreviate(fields)}, which may be what matters"
    raise _unworded(note)


def _action(note: Action) -> str:
    match note:
        case MetadataWritten(file, follows_its_inputs, dry_run):
            why = ", to follow a change in its inputs" if follows_its_inputs else ""
            return f"{_wrote(dry_run)} {file}{why}"
        case MetadataIsBuilt(benchmark):
            return f"{benchmark} is built already"
        case TransformWritten(file, policy):
            return f"{file}: {policy}"
        case TransformsWritten(0):
            return "No transform needed writing"
        case TransformsWritten(results, dry_run):
            return f"{_wrote(dry_run)} {TRANSFORM_FILE} for {count(results, 'result')}"
        case MetricsFilesReplaced(files):
            removed = f"Removed {count(len(files), 'metrics file')} of ours that files with other names replace"
            return f"{removed}: {abbreviate(files, 1, longest=400)}"
        case OrphanFlaggedAsStale(file):
            return f"Marked as stale, since no result writes it any more: {file}"
        case ReportWritten(file):
            return f"Wrote {file}"
    raise _unworded(note)


def _wrote(dry_run: bool) -> str:
    return "Would write" if dry_run else "Wrote"


def _unworded(note: Message) -> TypeError:
    return TypeError(f"{note.code} has no wording")
