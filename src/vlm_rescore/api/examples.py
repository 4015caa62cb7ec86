"""List and draw a run's examples, for the `examples` command and the Python API."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import polars as pl

from vlm_rescore.analysis.bands import Band
from vlm_rescore.analysis.examples import Only, RunExamples
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.api import figures, sources
from vlm_rescore.api.options import Path
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.words import count
from vlm_rescore.storage.parquet import to_frame
from vlm_rescore.storage.store.store import Store


class ExampleListing:
    """A table of a run's examples or, with `by`, of its accuracy in bands, such as small and large targets."""

    def __init__(
        self,
        store: Store,
        run: str,
        selection: Selection,
        *,
        against: str | None,
        only: Only | None,
        by: str | None,
        example_ids: Sequence[str],
        dataset_root: Path | None,
    ) -> None:
        """Build the table of `run`'s examples, compared with those of the run `against` if it is given.

        `only` and `example_ids` filter the examples. With `by`, such as `size`, the table has the accuracy of each
        group of examples instead.
        """
        self._dataset_roots = sources.dataset_roots(store, dataset_root)
        first_dataset_root = next(iter(self._dataset_roots), None)
        read_saved_rows = partial(sources.read_saved_rows, store, first_dataset_root)
        self._examples = RunExamples(store, run, against, selection, read_saved_rows)
        self._gallery: figures.Gallery | None = None
        self.other_run = self._examples.other_run
        self.table: pl.DataFrame = (
            to_frame(self._examples.in_bands(by), Band) if by else self._examples.listing(only, example_ids)
        )

    def draw(self, out: Path, top: int | None) -> int:
        """Draw the first `top` examples in the file `out`, and return how many were drawn.

        A `top` of 0 draws all of them, and None draws the first few that are on different images.
        """
        # With --by, each row is a band, which is a group of examples and cannot be drawn.
        if "band" in self.table:
            raise UsageError("--out cannot be combined with --by. Choose examples with --only or --example-id.")
        rows = self.table
        if top is None:
            rows = rows.unique("image", keep="first", maintain_order=True).head(figures.DEFAULT_EXAMPLES)
        elif top:
            rows = rows.head(top)
        self._gallery = figures.write_gallery(rows, self.other_run, self._dataset_roots, out)
        return self._gallery.examples

    def warnings(self) -> list[str]:
        """Return the warnings about the table or, after `draw`, about the drawing."""
        warnings = list(map(str, self._examples.warnings))
        if self._gallery and (missing := self._gallery.without_image):
            warnings.append(f"no image was found for {count(missing, 'example')}. Give --dataset-root to find them")
        if not self._gallery and "is_whole" in self.table and not self.table["is_whole"].all():
            warnings.append(
                "a predictions file has changed or cannot be read, so only excerpts of its long answers are shown"
            )
        return warnings
