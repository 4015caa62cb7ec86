"""Find a store, and read it while keeping track of any damaged files."""

from __future__ import annotations

from collections import deque

from vlm_rescore.analysis.result_warnings import damage_warnings
from vlm_rescore.api.options import Path, Paths, as_location, as_urls
from vlm_rescore.core.errors import UsageError
from vlm_rescore.flows.parameters import from_environment
from vlm_rescore.storage.location import Location, locate
from vlm_rescore.storage.store.roots import DEFAULT_NAME
from vlm_rescore.storage.store.store import Store


def find_store(path: Path | None, runs_root: Paths) -> Location:
    """Return the store at `path`, or else the default store of `runs_root`. With neither, use the environment."""
    roots = as_urls(runs_root)
    if not path and not roots:
        path, roots = from_environment("store"), from_environment("runs_root")
    if path:
        default_store = as_location(path) / DEFAULT_NAME  # `path` may be a runs root.
        return default_store if default_store.is_folder() else as_location(path)
    if roots:
        return locate(roots[0]) / DEFAULT_NAME
    raise UsageError(f"Give --store or --runs-root. By default `run` keeps the store at RUNS_ROOT/{DEFAULT_NAME}.")


class StoreReader:
    """Opens a store again for each use, and remembers the recent uses so that their damaged files can be reported."""

    def __init__(self, location: Location) -> None:
        self.location = location
        # Each `Store` notes the damaged files that it meets, so the last few are kept for `damage_warnings`.
        self._recent: deque[Store] = deque(maxlen=4)
        self.read()  # This refuses at once if there is no store.

    def read(self) -> Store:
        """Return the store as it is now, or raise a refusal if there is none."""
        self._recent.append(Store(self.location).require())
        return self._recent[-1]

    def damage_warnings(self) -> list[str]:
        """Return a warning for each damaged or missing file that was met since the last call."""
        warnings = [str(warning) for store in self._recent for warning in damage_warnings(store)]
        self._recent.clear()
        return list(dict.fromkeys(warnings))
