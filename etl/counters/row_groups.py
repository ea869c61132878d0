"""Group rows of aggregates by node or by pair.

The rows consist of long sorted runs, which a stable sort merges in a third of the time of DuckDB's hash aggregation.
"""

from copy import copy

import numpy as np
import pandas as pd
import pyarrow as pa

from hopline.arrays import mark_run_starts


class RowGroups:
    """The `rows` that `mask` selects, grouped by `owner` and any `partner` column, in ascending order of those."""

    def __init__(self, rows: pa.Table, mask: np.ndarray | None = None) -> None:
        self._rows = rows
        indices = np.arange(len(rows)) if mask is None else np.flatnonzero(mask)
        sort_keys = rows["owner"].to_numpy()[indices]
        if "partner" in rows.column_names:
            partner_ranks, partners = pd.factorize(rows["partner"].to_numpy()[indices], sort=True)
            sort_keys = pd.factorize(sort_keys, sort=True)[0] * len(partners) + partner_ranks
        order = np.argsort(sort_keys, kind="stable")
        self._indices = indices[order]
        self._starts = np.flatnonzero(mark_run_starts(sort_keys[order]))
        self._columns: dict[str, np.ndarray] = {}

    @property
    def owners(self) -> np.ndarray:
        return self.get_column("owner")[self._starts]

    @property
    def partners(self) -> np.ndarray:
        """The partner of each group, or 0 if the rows have none."""
        has_partners = "partner" in self._rows.column_names
        return self.get_column("partner")[self._starts] if has_partners else np.zeros(len(self._starts), np.int64)

    def get_column(self, name: str) -> np.ndarray:
        """Return a column in group order, with 0 for null."""
        if name not in self._columns:
            self._columns[name] = self._rows[name].fill_null(0).to_numpy()[self._indices]
        return self._columns[name]

    def reduce_groups(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce `values`, which are in group order, to one for each group."""
        return function.reduceat(values, self._starts)

    def select_groups(self, mask: np.ndarray) -> "RowGroups":
        sizes = np.diff(self._starts, append=len(self._indices))
        row_mask, selected = mask.repeat(sizes), copy(self)
        selected._indices, selected._starts = self._indices[row_mask], sizes[mask].cumsum() - sizes[mask]
        selected._columns = {name: column[row_mask] for name, column in self._columns.items()}
        return selected
