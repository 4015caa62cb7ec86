"""Step 1 of reading a dump: infer its schema from a few rows. A field's content counts for more than its name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from vlm_rescore.datasets import screenspot
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.failed_calls import is_failed_call
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.set_kind import BoxSetKind
from vlm_rescore.grounding.span_kind import SpanKind
from vlm_rescore.harnesses.dumps import field_names as names
from vlm_rescore.harnesses.dumps import span_fields, target_kinds
from vlm_rescore.harnesses.dumps.field_samples import Columns, FieldSample, field_samples
from vlm_rescore.harnesses.dumps.reported import as_hit
from vlm_rescore.harnesses.dumps.roles import Roles, is_parsed, with_usual_name
from vlm_rescore.runs.dump_schema import EACH, DumpField, DumpSchema, Role
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables.table import LIST_NAME, ROW_KEY, plain

_BY_NAME_ALONE: tuple[Role, ...] = (
    "image", "expression", "sample", "id", "annotation id", "subset", "split", "dataset",
    "group", "element",
)  # fmt: skip
"""The roles that go to a field because of its name, provided that its values are of a suitable type."""
_OSWORLD = re.compile(r"(?i)os[-_ ]?world[-_ ]?g|(?<![a-z])os[-_]g(?![a-z])")
_TOP_LEVEL_OR_OF_IMAGE = re.compile(r"((image|img|meta)\w*\.)?[^.]*")
_SIZE = re.compile(r"\d+ ?x ?\d+")
_USUAL_THRESHOLD = frozenset(("is", "in", "at", "top", "iou", "0.5", "0", "5", "05", "50", "1"))
"""Words that leave a score's name meaning the usual accuracy, as in `correct_at_iou_0.5`."""


def infer_schema(columns: Columns, chosen: Mapping[str, str], file: File, *, as_spans: bool = False) -> DumpSchema:
    """Return which field of these rows has each role, such as ground truth or answer, and the kind of target.

    `chosen` maps roles to the fields that the user named. `as_spans` says that the targets are known to be time spans.
    """
    fields = field_samples(columns)
    roles = Roles(fields, columns, chosen, file)
    as_spans = as_spans or _are_spans(roles)
    if as_spans:
        _assign_spans(roles)
    else:
        _assign_boxes(roles)
    # Several possible answer texts beside one prediction are the stages of a method, so none has to be chosen.
    has_stages = bool(roles.get("prediction")) and "answer" in roles.ties
    if has_stages:
        del roles.ties["answer"]
    _assign_answer_without_coordinates(roles)
    for role in ("iou", "correct"):
        roles.assign(role, _score_fields(roles, role)[:1])
    _assign_example_fields(roles, fields, as_spans=as_spans)

    # The screen benchmarks, ScreenSpot and OSWorld-G, are scored as points.
    image, expression = roles.get("image"), roles.get("expression")
    screens = screenspot.family_of(image.texts if image else [], expression.texts if expression else [])
    constants = [field.texts[0] for field in fields if field.texts and field.is_constant]
    is_osworld = "GUI_types" in columns or any(_OSWORLD.search(text[:200]) for text in (file.name, *constants))
    is_on_screens = bool(screens or is_osworld or screenspot.set_named(file.name) or _has_gui_elements(roles))
    kind = SpanKind if as_spans else _kind_on_images(roles, is_on_screens=is_on_screens)
    unsupported = None
    if not (as_spans or is_on_screens or "ground truth" in roles.chosen):
        unsupported = target_kinds.unsupported_target(fields, roles.get("ground truth"), are_points=kind is PointKind)
    return DumpSchema(
        kind=kind.name,
        unsupported=unsupported,
        roles=tuple((role, roles.describe(role)) for role in roles.fields),
        evaluation_fields=tuple(DumpField(field.name, field.paths) for field in _evaluation_fields(roles)),
        ties=tuple((role, tuple(field.name for field in tied)) for role, tied in roles.ties.items()),
        field_names=tuple(field.name for field in fields if field.name not in (LIST_NAME, ROW_KEY)),
        screens=None if as_spans else screens,
        is_osworld=is_osworld,
        has_stages=has_stages,
    )


def _assign_boxes(roles: Roles) -> None:
    """Assign the roles of ground truth, answer and prediction in a dump of boxes or points."""
    roles.assign("ground truth", _ground_truth_fields(roles.unassigned()))
    user_chose_only_prediction = "prediction" in roles.chosen and "answer" not in roles.chosen
    if not user_chose_only_prediction:  # The model's text would be scored in place of the user's choice.
        roles.assign("answer", _answer_fields(roles.unassigned(), roles.get("ground truth")))
    roles.assign("prediction", _prediction_fields(roles))


def _assign_answer_without_coordinates(roles: Roles) -> None:
    """Choose the answer's field by name alone if the rows have scores, but the model never gave any coordinates."""
    # `ties` holds the roles for which several fields are equally likely.
    has_only_truth = roles.fields.keys() == {"ground truth"} and not roles.ties
    if has_only_truth and any(map(_is_a_score, roles.unassigned())):
        roles.assign("answer", with_usual_name(roles.unassigned(), "answer")[:1])


def _assign_example_fields(roles: Roles, fields: Sequence[FieldSample], *, as_spans: bool) -> None:
    """Assign the roles that describe an example, such as its size, image and id, by name and then by content."""
    sizes: tuple[Role, ...] = ("duration",) if as_spans else ("width", "height", "size")
    for role in (*sizes, *_BY_NAME_ALONE):
        usual_names = names.NAMES[role].split()
        named = [field for field in roles.unassigned() if field.last_name in usual_names]
        roles.assign(role, with_usual_name(_fields_that_fit(role, named), role)[:1])
    # `assign` leaves a role that already has a field as it is, so the rest fills only the roles that no name matched.
    file_names = [field for field in roles.unassigned() if field.holds_image_names or field.holds_video_names]
    roles.assign("image", file_names[:1])
    roles.assign("expression", [field for field in roles.unassigned() if _is_an_expression(field)][:1])
    # If the rows are the values of a JSON object, their keys serve as ids when no field does.
    roles.assign("id", [field for field in fields if field.name == ROW_KEY])


def _kind_on_images(roles: Roles, *, is_on_screens: bool) -> type[TargetKind]:
    """Return whether a dump about images is scored as points, as sets of boxes or as single boxes."""
    if is_on_screens or _are_clicks(roles):
        return PointKind
    truth = roles.get("ground truth")
    return BoxSetKind if truth and target_kinds.are_sets(truth.values) else BoxKind


def _are_spans(roles: Roles) -> bool:
    """Return whether the targets are time spans. A video with a ground-truth box on each frame counts as boxes.

    The ground truth that the user chose decides, or else the fields that look like ground truth, or else the answers.
    """
    unassigned = roles.unassigned()
    has_videos = span_fields.is_about_videos([*unassigned, *roles.fields.values()]) or "duration" in roles.chosen
    if chosen_truth := roles.get("ground truth"):
        if roles.chosen.get("ground truth") == "span":  # The user gave `--column span=FIELD`.
            return True
        # `numbers` is the median count of numbers in a value, and a span has two.
        has_hint_of_spans = has_videos or chosen_truth.numbers == 2 or chosen_truth.has_word_in(names.SPAN)
        return has_hint_of_spans and span_fields.share_with_spans(chosen_truth) >= 0.9
    boxes = _ground_truth_fields(unassigned)
    if spans := span_fields.true_spans(unassigned, has_videos=has_videos):
        # Any field that is named like a ground-truth box must hold spans too.
        named_boxes = (field for field in boxes if field.has_word_in(names.TRUE | names.BOX))
        return all(field in spans or span_fields.share_with_spans(field) >= 0.9 for field in named_boxes)
    if boxes:
        return False
    # The ground truth is in another file, so the answers have to decide.
    answers = [*span_fields.answer_texts(unassigned), *span_fields.predictions(unassigned)]
    return any(_answers_suggest_spans(field, has_videos=has_videos) for field in answers)


def _answers_suggest_spans(field: FieldSample, *, has_videos: bool) -> bool:
    """Return whether a field's answers are time spans rather than points, although both are pairs of numbers.

    Unless the dump is about videos, the field must be named as a model's output, and most values must lack coordinates.
    """
    if span_fields.share_with_spans(field) <= 0.8 or field.has_word_in(names.BOX | names.POINT):
        return False
    return has_videos or (field.has_word_in(names.MODEL) and field.share_with_coordinates < 0.5)


def _assign_spans(roles: Roles) -> None:
    """Assign the roles of ground truth, answer and prediction in a dump of time spans."""
    truths = span_fields.true_spans(roles.unassigned(), has_videos=True)
    roles.assign("ground truth", _without_duplicates(truths, "ground truth"))
    if "prediction" not in roles.chosen:  # The model's text would be scored in place of the user's choice.
        texts = _final_fields(span_fields.answer_texts(roles.unassigned()))
        roles.assign("answer", _without_duplicates(texts, "answer"))
    predictions = _final_fields(span_fields.predictions(roles.unassigned()))
    if answer := roles.get("answer"):
        # A word that the answer's name lacks, such as `baseline` in `baseline_pred`, marks another method's prediction.
        allowed_words = names.GENERIC | answer.words | {"final"}
        predictions = [field for field in predictions if field.words <= allowed_words]
    # A script may save the first span beside all of them.
    whole_lists = [field for field in predictions if field.has_several_items]
    predictions = _without_duplicates(whole_lists or predictions, "prediction")
    # Several candidates are a tie for the user to break, unless the model's text can be scored without any of them.
    if len(predictions) == 1 or not answer:
        roles.assign("prediction", predictions)


def _ground_truth_fields(unassigned: Sequence[FieldSample]) -> list[FieldSample]:
    """Return the field that most likely holds the ground-truth boxes, or several that are equally likely."""
    eligible = [field for field in unassigned if field.has_word_in(names.TRUE) or not field.has_word_in(names.MODEL)]
    boxes = [field for field in eligible if not field.has_word_in(names.NEVER_COORDINATES) and field.holds_boxes]
    by_name = (
        [field for field in boxes if field.has_word_in(names.TRUE)]
        or with_usual_name(boxes, "ground truth")
        or [field for field in boxes if field.has_word_in(names.MAYBE_TRUE)]
    )
    if by_name:
        return _without_duplicates(by_name, "ground truth")

    # A box with a vague name is the ground truth only if it is not a copy of the model's own.
    model_fields = [field for field in unassigned if field.has_word_in(names.MODEL) and field.has_any_coordinates]
    boxes = [field for field in boxes if not any(_has_mostly_same_values(field, other) for other in model_fields)]
    if named_box := [field for field in boxes if field.has_word_in(names.BOX)]:
        return _without_duplicates(named_box, "ground truth")
    # Boxes under any other name count only in a file that also holds a model's coordinates.
    return _without_duplicates(boxes, "ground truth") if model_fields else []


def _answer_fields(unassigned: Sequence[FieldSample], truth: FieldSample | None) -> list[FieldSample]:
    """Return the field that most likely holds the model's text, or several that are equally likely.

    A copy of the ground truth is the last resort. A field whose name does not suggest an answer counts only in a file
    that has ground truth.
    """
    texts = [field for field in unassigned if field.texts and not is_parsed(field) and _may_be_model_output(field)]
    texts = [field for field in texts if not _has_same_values(field, truth)] or texts
    named = [field for field in texts if field.has_word_in(names.MAYBE_MODEL)]
    candidates = _final_fields(named or (texts if truth else []))
    return _without_duplicates([field for field in candidates if "raw" in field.words] or candidates, "answer")


def _prediction_fields(roles: Roles) -> list[FieldSample]:
    """Return the field that most likely holds the numbers that a script parsed from the model's text.

    If the dump has no text, several equally likely fields may be returned.
    """
    truth = roles.get("ground truth")
    outputs = [field for field in roles.unassigned() if field.numbers > 1 and _may_be_model_output(field)]
    outputs = [field for field in outputs if not _has_same_values(field, truth)]
    # `numbers` is the median count of numbers in a value: 2 for a point, 4 for a box, or 5 with a confidence.
    with_coordinates = [field for field in outputs if field.numbers in (2, 4, 5) or field.has_several_items]
    named_as_output = [field for field in with_coordinates if field.has_word_in(names.MAYBE_MODEL)]
    if answer := roles.get("answer"):
        return _prediction_parsed_from(answer, _final_fields(named_as_output))

    if truth is None:
        # The name must be more telling than `text` or `result`, which may hold a pair of counts in any JSON file.
        telling_words = names.MODEL | names.BOX | names.POINT | {"answer"}
        candidates = [field for field in named_as_output if field.has_word_in(telling_words)]
    else:
        # Annotation files often have a second box or a point. So a field of any name counts only if the file looks
        # like an evaluation: its ground truth has a name such as `gt`, or its rows have scores.
        is_an_evaluation = truth.has_word_in(names.TRUE) or any(map(_is_a_score, roles.unassigned()))
        candidates = named_as_output or (with_coordinates if is_an_evaluation else [])
    candidates = _final_fields(candidates)
    # A name with only generic words, such as `pred_box`, is preferred to one such as `baseline_pred`.
    generically_named = [field for field in candidates if field.words <= names.GENERIC]
    return _without_duplicates(generically_named or candidates, "prediction")


def _prediction_parsed_from(answer: FieldSample, candidates: Sequence[FieldSample]) -> list[FieldSample]:
    """Return the one candidate that a script parsed from the text in `answer`, or an empty list if that is unclear.

    A candidate is preferred if its name has only generic words and words of the answer's name.
    """
    named_alike = [field for field in candidates if field.words - names.GENERIC <= answer.words]
    distinct = _without_duplicates(named_alike or candidates, "prediction")
    return distinct if len(distinct) == 1 else []


def _may_be_model_output(field: FieldSample) -> bool:
    """Return whether a field's name and values allow it to hold the model's answers or predictions."""
    if field.has_word_in(names.NEVER_COORDINATES | names.TRUE):
        return False
    if field.has_word_in(names.MODEL):
        return field.has_any_coordinates or any(map(is_failed_call, field.texts))
    if field.has_word_in(names.MAYBE_TRUE | {"messages"}) or (field.is_constant and len(field.filled) > 1):
        return False
    # A name such as `answer` or `text` needs coordinates in over a tenth of the values, and any other in over half.
    return field.share_with_coordinates > (0.1 if field.has_word_in(names.MAYBE_MODEL) else 0.5)


def _has_same_values(field: FieldSample, other: FieldSample | None) -> bool:
    return other is not None and all(_equal_values(field, other))


def _has_mostly_same_values(field: FieldSample, other: FieldSample) -> bool:
    """Return whether two fields agree on most rows, as a predicted box and its clipped copy do."""
    return sum(_equal_values(field, other)) > len(field.values) / 2


def _equal_values(field: FieldSample, other: FieldSample) -> Iterator[bool]:
    """Yield, for each row, whether two fields have the same value when both are written as text."""
    return (str(value) == str(other_value) for value, other_value in zip(field.values, other.values, strict=True))


def _final_fields(fields: Sequence[FieldSample]) -> list[FieldSample]:
    """Return the fields with a method's final result.

    Those are the fields named `final`, or else the fields outside any list of an agent's steps, or else all fields.
    """
    final = [field for field in fields if "final" in field.words]
    outside = [field for field in fields if not (EACH in field.paths[0] and field.has_several_items)]
    return final or outside or list(fields)


def _without_duplicates(fields: Sequence[FieldSample], role: Role) -> list[FieldSample]:
    """Return one field of each group of duplicates, preferring unscaled values, pixels and the role's usual name.

    Fields are duplicates if they have the same values, or if their names differ only in generic words.
    """
    groups: dict[frozenset[str], list[FieldSample]] = {}
    for field in fields:
        keys_with_same_values = (key for key, group in groups.items() if _has_same_values(field, group[0]))
        specific_words = field.words - names.GENERIC
        groups.setdefault(next(keys_with_same_values, specific_words), []).append(field)
    chosen = []
    for group in groups.values():
        unscaled = [field for field in group if not field.has_word_in(names.RESCALED)] or group
        in_pixels = [field for field in unscaled if field.has_word_in(names.IN_PIXELS)] or unscaled
        chosen.append((with_usual_name(in_pixels, role) or in_pixels)[0])
    return chosen


def _is_a_score(field: FieldSample) -> bool:
    return field.has_word_in(names.CORRECT | {"iou"}) and not field.has_word_in(names.NEVER_A_SCORE)


def _score_fields(roles: Roles, role: Role) -> list[FieldSample]:
    """Return the fields that hold the script's scores for `role`, which is `iou` or `correct`, best first.

    A row may have several answers with a score each, such as `baseline_iou` for `baseline_pred`. Only the scores of the
    assigned prediction or answer are returned. They are ranked by how many words their names share with that field's
    name, and then by the shortest name in words.
    """
    answer = roles.get("prediction") or roles.get("answer")
    if answer is None:
        return []
    fields = []
    for field in filter(_is_a_score, roles.unassigned()):
        values = [item for value in field.filled for item in (value if isinstance(value, list) else [value])]
        has_the_role = _holds_ious(field, values) if role == "iou" else _holds_hits(field, values, roles)
        words_naming_an_answer = field.words - names.CORRECT - names.GENERIC - _USUAL_THRESHOLD
        if has_the_role and words_naming_an_answer <= answer.words:
            fields.append(field)
    specific_words = answer.words - names.GENERIC
    return sorted(fields, key=lambda field: (-len(field.words & specific_words), len(field.words)))


def _holds_ious(field: FieldSample, values: Sequence[object]) -> bool:
    is_named_iou = "iou" in field.words and not field.has_word_in(names.CORRECT)
    return is_named_iou and field.numbers > 0 and not any(isinstance(value, bool) for value in values)


def _holds_hits(field: FieldSample, values: Sequence[object], roles: Roles) -> bool:
    """Return whether each of a field's `values` says that an answer is right or wrong."""
    if not values or None in map(as_hit, values):
        return False
    if "success" in field.words:
        # `success` may only mean that the call or the parsing worked. An IoU beside it, or no failure, suggests that.
        is_call_status = roles.get("iou") is not None or all(map(as_hit, values))
        return not is_call_status
    return True


def _fields_that_fit(role: Role, unassigned: Sequence[FieldSample]) -> list[FieldSample]:
    """Return the fields whose values could serve the role, whatever their names are."""
    if role in ("width", "height"):  # A nested width or height is just as likely to be that of a box.
        return [field for field in unassigned if field.filled and _TOP_LEVEL_OR_OF_IMAGE.fullmatch(plain(field.name))]
    if role == "size":
        return [field for field in unassigned if field.numbers in (2, 3) or _SIZE.fullmatch("".join(field.texts[:1]))]
    scalars = [field for field in unassigned if field.is_scalar]
    if role == "sample":  # A sample number recurs for each example, unlike an id.
        return [field for field in scalars if field.distinct < len(field.filled)]
    if role == "expression":  # The same text in every row is a prompt template.
        return [field for field in scalars if not field.is_constant or len(field.filled) == 1]
    return scalars


def _is_an_expression(field: FieldSample) -> bool:
    """Return whether a field with a vague name, such as `text`, holds the referring expressions."""
    return field.name in ("text", "answer", "ref") and field.distinct > 1 and not field.has_any_coordinates


def _has_gui_elements(roles: Roles) -> bool:
    """Return whether the rows are labelled as text or icon, as those of screen benchmarks are."""
    element = roles.get("element")
    labels = {str(value).strip().lower() for value in element.filled} if element else set()
    return bool(labels) and labels <= {"text", "icon"}


def _are_clicks(roles: Roles) -> bool:
    """Return whether the answers are points, or the lab's script turned them into points."""
    # A tie is several equally likely fields for the answer, prediction or ground truth. The first stands for them all.
    first_of_each_tie = [tied[0] for tied in roles.ties.values()]
    fields = [roles.get("prediction"), roles.get("answer"), *first_of_each_tie]
    return any(field and field.holds_points for field in fields)


def _evaluation_fields(roles: Roles) -> list[FieldSample]:
    """Return the fields that may tell apart several evaluations in one file, such as `model` or `step`.

    Such a field has few distinct values: at most 4, or one for every two rows.
    """
    chosen_by_user = roles.evaluation
    inferred = [
        field
        for field in roles.unassigned()
        if _names_an_evaluation(field) and field.distinct <= max(4, len(field.filled) // 2)
    ]
    return [*chosen_by_user, *inferred]


def _names_an_evaluation(field: FieldSample) -> bool:
    """Return whether a field says which evaluation a row belongs to, as `model_name`, `step` and `use_cot` do."""
    if field.name == LIST_NAME:
        # This field holds the JSON keys above each row's list. A generic key such as `results` tells nothing.
        return any(names.words_of(key) - names.ROW_LISTS for key in field.texts)
    words = names.words_of(field.last_name)
    main_words = words - names.EVALUATION_FILLERS  # Fillers are words such as `name` and `use`.
    has_filler = main_words != words
    # A word such as `cot` names a setting in `use_cot`, but alone it names the row's own text.
    accepted_words = (names.EVALUATION | names.SETTINGS) if has_filler else names.EVALUATION
    return bool(main_words) and main_words <= accepted_words and field.is_scalar
