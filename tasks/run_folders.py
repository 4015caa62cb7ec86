"""Deciding which folders are searched, and which run each result belongs to."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from vlm_rescore.core.errors import Refusal
from vlm_rescore.runs.configs import CONFIG_FILES, read_config
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.concurrency import catch_refusal, catch_refusals
from vlm_rescore.storage.location import Location
from vlm_rescore.storage.tree import Tree
from vlm_rescore.storage.walking import walk
from vlm_rescore.tasks.batch import Batch

_NEVER_SEARCHED = re.compile(r"(?s)\..*|wandb|tensorboard|lightning_logs|mlruns|__pycache__|site-packages|node_modules")
_CHECKPOINT_FOLDER = re.compile(r"checkpoints?|ckpts?|(checkpoint|global_step)[-_]?\d+")


class RunFolders:
    """Finds the run of each result in a tree."""

    def __init__(self, tree: Tree, batch: Batch, avoid: Collection[Location]) -> None:
        self._tree, self._roots, self._avoid = tree, batch.roots, avoid
        self.is_excluded = batch.excludes

    def skips(self, folder: Location) -> bool:
        """Return whether the search should stay out of a folder."""
        return bool(_NEVER_SEARCHED.fullmatch(folder.name)) or folder in self._avoid or self.is_excluded(folder)

    def run_of(self, root: Location, result: ResultFiles) -> tuple[str, tuple[Location, ...]]:
        """Return the name of a result's run, and the folders whose configs describe that run.

        A result outside any run's folder gets the runs whose config has its model id. Unless there is exactly one, that
        id serves as the name.
        """
        # Where a harness's layout of folders gives the model's id, it also fixes the run's folder.
        run = self._run_from_layout(root, result) if result.model_id else self._nearest_run_folder(root, result)
        if run is None:
            runs = tuple(self._runs_by_id.get(result.model_id, ()))
            run_name = _name(runs[0], root) if len(runs) == 1 else result.model_id
            return run_name, runs
        # Numbered checkpoint folders between the run and the result join the name, as in `run/checkpoint-500`.
        between = (result.folder.parent.below(run) or "").split("/")
        checkpoints = [name for name in between if _CHECKPOINT_FOLDER.fullmatch(name) and name[-1].isdecimal()]
        return "/".join([_name(run, root), *checkpoints]), with_training_run(run)

    def _run_from_layout(self, root: Location, result: ResultFiles) -> Location | None:
        """Return the run folder that the harness's layout of folders points to (`result.run`), if there is one.

        A folder outside the runs root may be unrelated to the result, so it is returned only if it has a config.
        """
        if result.run and (result.run.below(root) or self._has_config(result.run)):
            return result.run
        return None

    def _nearest_run_folder(self, root: Location, result: ResultFiles) -> Location:
        """Return the nearest folder, from the result's own upwards, that has a config or an `eval_results` folder.

        Only folders below `root` are tried. The fallback is the run folder that was guessed when the result was found
        (`result.run`), or else the result's own folder.
        """
        for folder in result.folder.ancestors():
            if folder.below(root) in (None, "."):
                break
            if self._has_config(folder) or (folder / "eval_results").is_folder():
                return folder
        return result.run or result.folder

    def _has_config(self, folder: Location) -> bool:
        """Return whether a folder has a config. One that cannot be read counts as present, and is refused later."""
        return bool(catch_refusal(lambda at: self._tree.lookup(at, *CONFIG_FILES), folder))

    def _skips_or_is_checkpoint(self, folder: Location) -> bool:
        """Return whether to skip a folder when looking for configs. A checkpoint may hold a copy of one."""
        return self.skips(folder) or bool(_CHECKPOINT_FOLDER.fullmatch(folder.name))

    @cached_property
    def _runs_by_id(self) -> dict[str, list[Location]]:
        """The folders of the runs whose config has each model id or run id.

        This reads every config, so it is computed only if a result lies outside its run's folder.
        """
        folders = walk(self._tree, self._roots, self._skips_or_is_checkpoint).folders
        files = [file for _, folder in folders for file in folder.pick(*CONFIG_FILES)]
        runs: dict[str, list[Location]] = defaultdict(list)
        for file, config in zip(files, catch_refusals(read_config, files, self._tree.timeout), strict=True):
            if isinstance(config, Refusal):  # Not every config.json belongs to a run.
                continue
            for run_id in filter(None, (config.model_id, config.run_id)):
                if file.parent not in runs[run_id]:
                    runs[run_id].append(file.parent)
        return runs


def with_training_run(run: Location) -> tuple[Location, ...]:
    """Return a run's folder, preceded by those of its training run if it is a checkpoint."""
    return (*with_training_run(run.parent), run) if _CHECKPOINT_FOLDER.fullmatch(run.name) else (run,)


def _name(run: Location, root: Location) -> str:
    """Return a run's path below its runs root or, if it is not below it, the name of its folder."""
    path = run.below(root)
    return run.name if path is None or path == "." else path
