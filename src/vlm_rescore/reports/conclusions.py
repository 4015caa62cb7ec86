"""Render the output of `compare --pairs`, as sentences or as a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vlm_rescore.analysis.conclusions import Conclusion, Conclusions, Pair
from vlm_rescore.core.metric_keys import parse_metric_key
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.words import count
from vlm_rescore.reports import escaping, text
from vlm_rescore.reports.sentences import correction, describe_test, p_value
from vlm_rescore.reports.text import bullet, format_score, joined, paragraphs, wrapped
from vlm_rescore.stats.statistics import SIGNIFICANT

DEFAULT_TOP = 10
_TITLES: dict[Conclusion, str] = {"reversed": "Reversed", "gone": "No longer significant", "new": "Newly significant"}


def headline(conclusions: Conclusions) -> str:
    """Return a sentence that says how many conclusions changed, and how."""
    if not conclusions.pairs:
        return "There is nothing to compare: no two runs with different answers share examples."
    counts, compared = conclusions.counts, count(len(conclusions.pairs), "comparison")
    changes = [(title.lower(), counts[kind]) for kind, title in _TITLES.items() if counts[kind]]
    if not changes:
        return f"No conclusion changed in {compared} between runs."
    return f"Rescoring changed {len(conclusions.changed):,} of {compared} between runs: {text.tally(changes)}."


def sentence(pair: Pair, name: Callable[[str], str] = str) -> str:
    """Return a sentence that says what a changed conclusion was and now is. `name` can shorten a run's name."""
    # The run that is, or was, significantly ahead is the subject of the sentence.
    significant_delta = (pair.delta if pair.conclusion == "new" else pair.old_delta) or 0
    run_is_ahead = significant_delta <= 0 if pair.lower_is_better else significant_delta > 0
    if run_is_ahead:
        sign, leader, other = 1, name(pair.run), name(pair.baseline)
    else:
        sign, leader, other = -1, name(pair.baseline), name(pair.run)
    old = describe_test(sign * (pair.old_delta or 0), pair.old_margin, pair.old_p_value, pair.fraction, size=pair.new)
    new = describe_test(sign * (pair.delta or 0), pair.margin, pair.p_value, pair.fraction, size=pair.new)
    change = {
        "reversed": f"{leader} was significantly better than {other} ({old}), and is now significantly worse ({new}).",
        "gone": f"{leader} was significantly better than {other} ({old}), and no longer is ({new}).",
        "new": f"{leader} is now significantly better than {other} ({new}), and was not before ({old}).",
    }[pair.conclusion]
    is_unmoved = (pair.old_delta, pair.old_margin) == (pair.delta, pair.margin)
    return joined(
        f"On {_examples_and_metric(pair)}, {change}",
        "The difference itself is unchanged; only Holm's correction changed." if is_unmoved else "",
        "The decoding of one of them is suspect." if pair.suspect else "",
    )


def _examples_and_metric(pair: Pair) -> str:
    """Return what a pair was compared on, such as `refcoco_val (accuracy)`."""
    key = parse_metric_key(pair.metric)
    # A metric's key may name a subset, which is left out if the split's name already starts with it.
    subset_repeats_split = key.subset and pair.split and pair.split.startswith(key.subset.lower())
    examples = f"{pair.n:,} examples of " if pair.partial else ""
    return f"{examples}{pair.split or pair.dataset} ({key.quantity if subset_repeats_split else pair.metric})"


def _legend(conclusions: Conclusions) -> str:
    """Return the explanation of the intervals and of the significance test."""
    return joined(
        "±: 95% interval of the paired difference, which covers the sampling of examples and not of seeds.",
        f"Significant: p < {SIGNIFICANT} {correction(pair.comparisons for pair in conclusions.pairs)}.",
        f"Old and new scores are each tested at that level, so equal models show a change at most {2 * SIGNIFICANT:.0%}"
        " of the time.",
    )


def render(conclusions: Conclusions, form: str, top: int | None) -> str:
    """Return the comparisons in the format that `--format` names, limited to `top` of them unless that is 0."""
    if form == "table":
        return _as_sentences(conclusions, DEFAULT_TOP if top is None else top)
    pairs = conclusions.pairs[: top or None]
    if form in ("json", "csv"):
        return text.as_json(pairs) if form == "json" else text.records_as_csv(pairs, Pair)
    headers = ["run", "baseline", "on", "conclusion", "old difference", "old p", "new difference", "new p"]
    rows = list(map(_cells, pairs))
    omitted = len(conclusions.pairs) - len(pairs)
    more = f"{omitted:,} more: see all with --top 0." if omitted else ""
    footer = joined(headline(conclusions), more, _legend(conclusions) if pairs else "")
    if form == "markdown":
        return paragraphs(text.markdown_table(headers, rows, text_columns=4), escaping.markdown(footer))
    escaped = [list(map(escaping.latex, row)) for row in (headers, *rows)]
    return paragraphs(r"% Needs \usepackage{booktabs}.", text.latex_lines(escaped), escaping.latex(footer))


def _cells(pair: Pair) -> list[str]:
    """Return a pair's row in the Markdown or LaTeX table."""
    score = pair.new  # A difference is printed with the decimals of its score.
    old_difference = format_score(pair.old_delta, pair.fraction, sign="+", size=score)
    new_difference = format_score(pair.delta, pair.fraction, sign="+", size=score)
    tests = old_difference, p_value(pair.old_p_value), new_difference, p_value(pair.p_value)
    return [pair.run, pair.baseline, _examples_and_metric(pair), pair.conclusion, *tests]


def _as_sentences(conclusions: Conclusions, top: int) -> str:
    """Return at most `top` sentences for each kind of changed conclusion, and a count of the unchanged ones."""
    short = ShortNames(conclusions.runs)
    parts = []
    for conclusion, title in _TITLES.items():
        pairs = [pair for pair in conclusions.changed if pair.conclusion == conclusion]
        lines = [bullet(sentence(pair, short.of_run)) for pair in pairs[: top or None]]
        if len(lines) < len(pairs):
            lines.append(wrapped(f"{len(pairs) - len(lines):,} more: narrow with --run or --baseline, or use --top 0."))
        parts.append("\n".join([f"{title}:", *lines]) if pairs else "")
    rest = _count_unchanged([pair for pair in conclusions.pairs if pair.conclusion == "same"])
    left_out = ", ".join(short.left_out)
    names = f"Run names are shown without {left_out}." if left_out and conclusions.changed else ""
    about = joined(_legend(conclusions), names) if conclusions.pairs else ""
    return paragraphs(wrapped(headline(conclusions)), *parts, wrapped(rest), wrapped(about))


def _count_unchanged(pairs: Sequence[Pair]) -> str:
    """Return a sentence that counts the unchanged conclusions by their significance, or '' if there are none."""
    p_values = [pair.p_value for pair in pairs if pair.p_value is not None and pair.old_p_value is not None]
    significant = sum(p < SIGNIFICANT for p in p_values)
    kinds = {
        "significant both times": significant,
        "significant neither time": len(p_values) - significant,
        "untested": len(pairs) - len(p_values),
    }
    tally = text.tally((kind, number) for kind, number in kinds.items() if number)
    return f"Unchanged: {tally}. --format csv lists every comparison." if pairs else ""
