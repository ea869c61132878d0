"""Read one day's counters and embeddings from the lake's files, as the tables of `CounterFeatureLookup`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.arrays import Columns, to_matrix
from hopline.features.counter_features import REFERENCE_TABLE, LookupTables, get_table_name
from hopline.features.counter_spec import CounterSpec, Subject
from hopline.lookup import Lookup, build_lookups
from hopline.schema.tables import COUNTERS, EMBEDDINGS, PAIR_COUNTERS
from hopline.storage.data_files import DataFile, read_files, scan_files
from hopline.storage.mmap_tables import load_lookups, load_table, save_tables

if TYPE_CHECKING:
    from hopline.storage.snapshot import Snapshot

COUNTER_SCHEMA = pa.schema({"key": pa.int64(), "values": pa.list_(pa.float32())})
PAIR_COUNTER_SCHEMA = COUNTER_SCHEMA.append(pa.field("partner", pa.int64()))
VECTOR_COLUMNS = ("vector", "audience")
EMBEDDING_SCHEMA = pa.schema(
    {"key": pa.int64(), "reference_count": pa.int32()} | dict.fromkeys(VECTOR_COLUMNS, pa.list_(pa.float32()))
)
IS_REFERENCE = pc.field("reference_count") > 0
KEYED_SUBJECTS = (Subject.NODE, Subject.USER, Subject.CONTEXT_PAIR)  # those of the table `counters`


@dataclass(frozen=True)
class CounterFiles:
    """One day's data files of `counters`, `pair_counters` and `embeddings`."""

    counters: Sequence[DataFile]
    pair_counters: Sequence[DataFile] = ()
    embeddings: Sequence[DataFile] = ()

    @classmethod
    def from_snapshots(cls, snapshots: Mapping[str, "Snapshot"], day: int) -> "CounterFiles":
        return cls(*(snapshots[table].list_files([day]) for table in (COUNTERS, PAIR_COUNTERS, EMBEDDINGS)))

    def read_lookups(self, spec: CounterSpec, keys: Mapping[Subject, np.ndarray]) -> LookupTables:
        """Read the counters of `keys`, and the embeddings of the keys of `Subject.NODE`."""
        tables = {get_table_name(subject): self.read_counters(spec, subject, keys[subject]) for subject in keys}
        if spec.embedding_size:
            where = pc.field("key").isin(keys[Subject.NODE]) | IS_REFERENCE
            embeddings = _to_embedding_tables(spec, read_files(self.embeddings, EMBEDDING_SCHEMA, where))
            tables |= {name: build_lookups(table) for name, table in embeddings.items()}
        return tables

    def read_counters(self, spec: CounterSpec, subject: Subject, keys: np.ndarray) -> dict[str, Lookup]:
        rows = _read_subject(self.counters, subject, pc.field("key").isin(keys))
        return build_lookups(to_counter_columns(spec, subject, rows))

    def save_lookup_tables(self, spec: CounterSpec, directory: Path) -> None:
        """Save everything that a model with `spec` serves from to `directory`, for `load_lookup_tables`."""
        self.save_counters(spec, KEYED_SUBJECTS, directory)
        if spec.has_users:
            name, tables = get_table_name(Subject.USER_PAIR), scan_files(self.pair_counters, PAIR_COUNTER_SCHEMA)
            chunks = ({name: to_counter_columns(spec, Subject.USER_PAIR, rows)} for rows in tables)
            save_tables(directory, chunks, then_by=["partner"])
        if spec.embedding_size:
            tables = scan_files(self.embeddings, EMBEDDING_SCHEMA)
            save_tables(directory, (_to_embedding_tables(spec, rows) for rows in tables))

    def save_counters(self, spec: CounterSpec, subjects: Iterable[Subject], directory: Path) -> None:
        def iter_chunks(subject: Subject) -> Iterator[dict[str, Columns]]:
            for files in [[file] for file in self.counters] or [[]]:
                yield {get_table_name(subject): to_counter_columns(spec, subject, _read_subject(files, subject))}

        for subject in filter(spec.list_counters, subjects):
            save_tables(directory, iter_chunks(subject))


def load_lookup_tables(directory: Path, is_hashed: bool = True) -> tuple[LookupTables, Columns]:
    """Memory-map the saved tables: the lookups, and the users' pair counters. `is_hashed` trades memory for speed."""
    pair_directory = directory / get_table_name(Subject.USER_PAIR)
    lookups = {path.name: load_lookups(path, is_hashed) for path in directory.iterdir() if path != pair_directory}
    return lookups, load_table(pair_directory)


def to_counter_columns(spec: CounterSpec, subject: Subject, rows: pa.Table) -> Columns:
    """Convert the rows of one subject to a lookup table."""
    table = {"key": rows["key"].to_numpy(), "values": to_matrix(rows["values"], len(spec.list_counters(subject)))}
    if subject == Subject.USER_PAIR:
        table["partner"] = rows["partner"].to_numpy()
    elif subject == Subject.NODE:  # This counter is also read for every neighbor of a candidate.
        table["event_share"] = table["values"][:, spec.list_counters(subject).index("event_share_all")].copy()
    return table


def _read_subject(files: Sequence[DataFile], subject: Subject, where: pc.Expression | None = None) -> pa.Table:
    is_subject = pc.field("kind") == subject.value
    schema = COUNTER_SCHEMA.append(pa.field("kind", pa.int32()))
    return read_files(files, schema, is_subject if where is None else is_subject & where)


def _to_embedding_tables(spec: CounterSpec, rows: pa.Table) -> dict[str, Columns]:
    table = {
        "key": rows["key"].to_numpy(),
        **{name: to_matrix(rows[name], spec.embedding_size) for name in VECTOR_COLUMNS},
    }
    counts = rows["reference_count"].to_numpy()
    reference = {name: column[counts > 0] for name, column in (table | {"count": counts}).items()}
    return {EMBEDDINGS: table, REFERENCE_TABLE: reference}
