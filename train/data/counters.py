"""Gather the counters of each row's nodes by key, from the table `counters` of the row's day."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

from hopline.arrays import Columns
from hopline.features.counter_features import LookupTables, gather_node_counters
from hopline.features.counter_files import CounterFiles, load_lookup_tables
from hopline.features.counter_spec import CounterSpec, Subject
from hopline.storage.data_files import DataFile
from hopline.storage.temporary_files import create_temporary_directory


class NodeCounterReader:
    """Sorts a day's counters into temporary files on first use, and keeps those memory-mapped."""

    def __init__(self, spec: CounterSpec, files_by_day: Mapping[int, Sequence[DataFile]]) -> None:
        self._spec = spec
        self._files_by_day = files_by_day
        self._tables_by_day: dict[int, LookupTables] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec, self._files_by_day)

    def replace_with_key_columns(self, columns: Collection[str]) -> set[str]:
        """Return the stored columns that must be read to provide `columns`."""
        gathered = self._spec.get_gathered_columns()
        return {gathered[name][0] if name in gathered else name for name in columns}

    def gather_counters(self, rows: Columns, columns: Collection[str]) -> Columns:
        """Return those of `columns` that are gathered by key, for `rows`, which are of one day."""
        if self._spec.get_gathered_columns().keys().isdisjoint(columns):
            return {}
        return gather_node_counters(self._spec, self.load_tables(int(rows["date"][0])), rows, columns)

    def load_tables(self, day: int) -> LookupTables:
        with self._lock:
            if day not in self._tables_by_day:
                with create_temporary_directory() as directory:
                    files = CounterFiles(self._files_by_day.get(day, []))
                    files.save_counters(self._spec, (Subject.NODE, Subject.USER), Path(directory))
                    # A hash table for each of the days would take memory that grows with the number of nodes.
                    self._tables_by_day[day], _ = load_lookup_tables(Path(directory), is_hashed=False)
            return self._tables_by_day[day]
