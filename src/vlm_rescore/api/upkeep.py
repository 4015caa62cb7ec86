"""`store move`, `forget` and `prune`. Each answers with what it did, for people."""

from collections.abc import Collection, Sequence

from vlm_rescore.analysis.selection import Selection, one_run, select_results
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.storage.location import existing_folder, locate
from vlm_rescore.storage.store import editing
from vlm_rescore.storage.store.store import Store


def move(store: Store, old: str, new: str, *, dry_run: bool = False) -> list[str]:
    target = existing_folder(new, "new root").real()
    results = editing.move(store, locate(old), target, dry_run=dry_run)
    return [f"{'Would take' if dry_run else 'Took'} {locate(old)} to be at {target}, with {count(results, 'result')}."]


def forget(store: Store, runs: Sequence[str], *, dry_run: bool = False) -> list[str]:
    if not runs or not all(pattern.strip() for pattern in runs):
        raise UsageError("Name the runs to forget.")
    interrupted = editing.finish_forgetting(store, dry_run=dry_run)
    verb = "Would finish" if dry_run else "Finished"
    said = [f"{verb} forgetting {abbreviate(interrupted)}, which was interrupted."] if interrupted else []
    runs = [pattern for pattern in runs if pattern not in interrupted]
    if not runs:
        return said
    known = store.recorded().values()
    chosen = {outcome.identity: outcome for pattern in runs for outcome in _results_named(pattern, known)}
    removal = editing.forget(store, chosen, runs, dry_run=dry_run)
    said += [f"{'Would forget' if dry_run else 'Forgot'} {outcome.title}" for outcome in chosen.values()]
    said += _removed(removal, dry_run)
    in_the_tree = [
        outcome for outcome in chosen.values() if outcome.is_present and outcome.root not in store.roots.gone
    ]
    if in_the_tree:
        names = sorted({outcome.run for outcome in in_the_tree})
        said.append(f"The next `run` finds again what is still in the tree: {abbreviate(names)}.")
    return said


def prune(store: Store, *, dry_run: bool = False) -> list[str]:
    editing.finish_forgetting(store, dry_run=dry_run)
    removal = editing.prune(store, dry_run=dry_run)
    return [*(f"  {file.below(store.at)}" for file in removal.files), *_removed(removal, dry_run)]


def _results_named(pattern: str, known: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """By a root, a glob, or the name of one run: a mere part of many names is too easily a slip."""
    if of_root := [outcome for outcome in known if outcome.root == str(locate(pattern))]:
        return of_root
    if "*" in pattern or "?" in pattern:
        return select_results(known, Selection(runs=[pattern]))
    return one_run("RUN", pattern, known)


def _removed(removal: editing.Removal, dry_run: bool) -> list[str]:
    verb = "Would remove" if dry_run else "Removed"
    parts = f" and parts of {len(removal.parts):,}" if removal.parts else ""
    said = [f"{verb} {count(len(removal.files), 'file')}{parts}, {removal.bytes / 1e6:,.1f} MB."]
    if removal.spared:
        said.append(f"Kept {count(removal.spared, 'file')} that a running batch may need.")
    return said
