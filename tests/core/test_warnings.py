"""What every warning, action and refusal cause must provide, and the messages that compute or choose their words."""

import pickle

import msgspec
import pytest
from msgspec import inspect, structs

from vlm_rescore.core import actions
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.warnings import comparison, decoding, discovery, examples, published
from vlm_rescore.core.warnings.base import sort_and_merge
from vlm_rescore.core.warnings.catalog import warning_classes

WARNINGS = [cls for classes in warning_classes().values() for cls in classes]


def two_values(field_type):
    """Return two different values of a field's type."""
    match field_type:
        case inspect.BoolType():
            return True, False
        case inspect.IntType():
            return 3, 7
        case inspect.FloatType():
            return 0.25, 0.75
        case inspect.StrType():
            return "first", "second"
        case inspect.LiteralType():
            return field_type.values[:2]
        case inspect.UnionType():
            return two_values(field_type.types[0])
        case inspect.ListType():
            return [[value] for value in two_values(field_type.item_type)]
        case inspect.DictType():
            pairs = zip(two_values(field_type.key_type), two_values(field_type.value_type), strict=True)
            return [{key: value} for key, value in pairs]


@pytest.mark.parametrize("cls", [*WARNINGS, *actions.Action.__subclasses__()])
def test_the_message_shows_every_field(cls):
    values = {field.name: two_values(field.type) for field in inspect.type_info(cls).fields}
    record = cls(**{name: first for name, (first, _) in values.items()})
    assert str(record) != repr(record)
    assert "{" not in str(record)
    for name, (_, second) in values.items():
        assert str(structs.replace(record, **{name: second})) != str(record), name


def test_every_warning_and_cause_has_its_own_meaning_and_a_remedy():
    entries = [(cls.meaning(), cls.remedy) for cls in WARNINGS] + [(cause.meaning, cause.remedy) for cause in Cause]
    assert [entry for entry in entries if not all(text.endswith(".") for text in entry)] == []
    assert len({meaning for meaning, _ in entries}) == len(entries)


def test_the_catalog_has_every_warning_under_a_code_of_its_own():
    assert [cls for cls in WARNINGS if cls.__subclasses__()] == []
    assert len({cls.code for cls in WARNINGS}) == len(WARNINGS)


def test_codes_that_a_release_stored_are_unchanged():
    released = """
        AnswersContradictName AnswersTooLong BenchmarkIsClicks CallsFailed CorpusTooSmall DoubtUnsettled
        ExamplesUnanswered ImagesUnanswered ImagesWithoutBox MatchedByContent NearTwin NoRefusalRows NonstandardBoxes
        NotTenAnswers OtherSequences PartOfSplit PartialRun PointsOnBoxSet PolygonsMended PublishedDiffers
        PublishedUnreadable RanksDisagree RepeatedRows RepliesCutOff ResizingUnknown RowsAmbiguous RowsDifferFromSet
        RowsOutsideSplit RowsUnidentified ScalesAreMixed ScreenSpotVersionUnknown ShardsDisagree SizesUnknown
        SomeImagesCaptioned SomeRetrievalSplits SplitUnknown TiedAssignments TransformContradictsConfig
        WholeImageAssumed
    """
    assert set(released.split()) - {cls.code for cls in WARNINGS} == set()
    assert decoding.IndistinguishableDecoding("--answers a", 0.5).code == "NearTwin"


def test_a_cause_is_stored_and_sent_as_its_text():
    assert (str(Cause.NO_TRUTH), msgspec.json.encode(Cause.NO_TRUTH)) == ("no truth", b'"no truth"')
    assert Cause("no truth") is pickle.loads(pickle.dumps(Cause.NO_TRUTH)) is Cause.NO_TRUTH


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (decoding.ScalesAreMixed(40, 80), "33% of them (40) are fractions"),
        (decoding.ResizingUnknown(True, 0.5), "twice was assumed, and once would give 50.00"),
        (decoding.ResizingUnknown(False, 0.5), "once was assumed, and twice would give 50.00"),
        (decoding.CallsFailed(2, 10, 0.75), "2 of 10 calls to the model failed"),
        (decoding.CallsFailed(2, 10, 0.75), "without them the accuracy is 75.00"),
        (decoding.CallsFailed(10, 10, None), "10 of 10 calls to the model failed, and count as misses"),
        (decoding.IndistinguishableDecoding("--answers a", 0.5), "would give 50.00"),
        (decoding.AnswersContradictName("a", "b"), "name suggests a, but the answers clearly fit b"),
        (decoding.BenchmarkIsClicks("points", "a b.json"), "vlm-rescore score points 'a b.json'"),
        (decoding.TransformContradictsConfig("letterbox", None), "the config has no image_resize_strategy"),
        (decoding.TransformContradictsConfig("a", "b"), "says a and was used, but the config says b"),
        (examples.SizesUnknown(), "no image's size is known"),
        (examples.SizesUnknown("video"), "no video's duration is known"),
        (examples.PartOfSplit("refcoco_val", 300, 10834), "300 of the 10,834 examples of refcoco_val"),
        (published.PublishedDiffers("accuracy", 0.5, 0.25), "reported as 0.5, and the old protocol gives 0.25"),
        (published.PublishedDiffers("accuracy", 0.5, None), "the old protocol gives no score"),
        (discovery.UnknownLavisFile("a.json", []), "it is empty or malformed"),
        (comparison.UnlikeExampleSets("x", "m", {60: "full", 20: "slim"}), "20 examples for slim, 60 examples for"),
        (comparison.PartlyShared("a", "b", 40, 120, 30), "a has 40 examples and b has 120"),
        (comparison.TooFewRuns("crop", 1), "there is no interval"),
        (comparison.TooFewRuns("crop", 2), "the interval is very wide"),
        (actions.TransformsWritten(0, False), "No image_transform.json needed to be written"),
        (actions.TransformsWritten(2, True), "Would write image_transform.json for 2 results"),
        (actions.MetadataWritten("v2.json", False, False), "Wrote v2.json"),
    ],
)
def test_a_message_that_computes_or_chooses_its_words(record, words):
    assert words in str(record)


def test_logs_of_one_kind_are_merged_and_come_last():
    other_tasks = discovery.LogsLeftOut("tasks that we do not score", ["c"])
    captions = [discovery.LogsLeftOut("captions", [file]) for file in "ba"]
    links = [discovery.BrokenLink(link) for link in "zy"]
    merged = discovery.LogsLeftOut("captions", ["a", "b"])
    assert sort_and_merge([other_tasks, *captions, *links]) == [*links[::-1], merged, other_tasks]
