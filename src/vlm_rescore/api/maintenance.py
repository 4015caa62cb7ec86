"""The `store move`, `store forget` and `store prune` commands. Each returns the lines that say what it did."""

from collections.abc import Collection, Sequence

from vlm_rescore.analysis.selection import Selection, match_one_run, select_results
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.storage.location import existing_folder, locate
from vlm_rescore.storage.store import editing
from vlm_rescore.storage.store.store import Store


def move(store: Store, old: str, new: str, *, dry_run: bool = False) -> list[str]:
    """Record in the store that a root has moved from `old` to `new`."""
    target = existing_folder(new, "new root").real()
    results = editing.move(store, locate(old), target, dry_run=dry_run)
    verb = "Would record" if dry_run else "Recorded"
    return [f"{verb} that {locate(old)} has moved to {target}, with {count(results, 'result')}."]


def forget(store: Store, runs: Sequence[str], *, dry_run: bool = False) -> list[str]:
    """Remove runs and their history from the store, after finishing any earlier `forget` that was interrupted."""
    if not runs or not all(pattern.strip() for pattern in runs):
        raise UsageError("Name the runs to forget.")
    interrupted = editing.finish_forgetting(store, dry_run=dry_run)
    verb = "Would finish" if dry_run else "Finished"
    lines = [f"{verb} forgetting {abbreviate(interrupted)}, which was interrupted."] if interrupted else []
    runs = [pattern for pattern in runs if pattern not in interrupted]
    if not runs:
        return lines
    outcomes = store.recorded().values()
    chosen = {outcome.identity: outcome for pattern in runs for outcome in _results_named(pattern, outcomes)}
    removal = editing.forget(store, chosen, runs, dry_run=dry_run)
    lines += [f"{'Would forget' if dry_run else 'Forgot'} {outcome.title}" for outcome in chosen.values()]
    lines += _describe_removal(removal, dry_run)
    still_present = [
        outcome for outcome in chosen.values() if outcome.is_present and outcome.root not in store.roots.gone
    ]
    if still_present:
        names = sorted({outcome.run for outcome in still_present})
        lines.append(f"The next `run` will add these runs again, since their files still exist: {abbreviate(names)}.")
    return lines


def prune(store: Store, *, dry_run: bool = False) -> list[str]:
    """Remove superseded scores and caches from the store, and return lines that list and count the removed files.

    Any `forget` command that was interrupted is finished first.
    """
    editing.finish_forgetting(store, dry_run=dry_run)
    removal = editing.prune(store, dry_run=dry_run)
    return [*(f"  {file.below(store.at)}" for file in removal.files), *_describe_removal(removal, dry_run)]


def _results_named(pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the results of a runs root, of the runs that match a glob, or of one run.

    A part of a name that matches several runs is refused, because it could be a typing mistake.
    """
    if in_root := [outcome for outcome in outcomes if outcome.root == str(locate(pattern))]:
        return in_root
    if "*" in pattern or "?" in pattern:
        return select_results(outcomes, Selection(runs=[pattern]))
    return match_one_run("RUN", pattern, outcomes)


def _describe_removal(removal: editing.Removal, dry_run: bool) -> list[str]:
    """Return the lines that say how many files were removed, and how many were kept."""
    verb = "Would remove" if dry_run else "Removed"
    parts = f" and parts of {len(removal.parts):,}" if removal.parts else ""
    lines = [f"{verb} {count(len(removal.files), 'file')}{parts}, {removal.bytes / 1e6:,.1f} MB."]
    if removal.spared:
        lines.append(f"Kept {count(removal.spared, 'file')} that a running batch may need.")
    return lines
