"""Point-in-time lookup of the attributes of users, items and queries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from hopline.arrays import Columns, to_matrix
from hopline.config.sources import FeatureSource
from hopline.errors import InputError
from hopline.features.attribute_vectors import VECTORS_FIELD, find_vector_sizes, to_unit_vectors
from hopline.lookup import KeyIndex, build_sorted_key_index, find_indices
from hopline.storage.data_files import DataFile, scan_files
from hopline.storage.mmap_tables import load_table, save_tables
from hopline.storage.temporary_files import create_temporary_directory

ROW_CHUNK_SIZE = 250_000
CHUNK_VECTOR_VALUE_COUNT = 8 << 20
VECTOR_COLUMN_PREFIX = "vector-"
SCHEMA = pa.schema(
    {
        "key": pa.int64(),
        "time": pa.timestamp("us", "UTC"),
        "categories": pa.list_(pa.int64()),
        "numbers": pa.list_(pa.float64()),
    }
)


@dataclass(frozen=True)
class NodeAttributes:
    """Every version of one source's attributes, one per row, sorted by key and then by time."""

    keys: np.ndarray
    days: np.ndarray  # 0 for a version that has no date
    categories: np.ndarray  # (versions, category slots)
    numbers: np.ndarray  # (versions, numeric features)
    # By feature name, (versions, size) float32 unit vectors. A missing vector is zero.
    vectors: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def read(cls, files: Sequence[DataFile], source: FeatureSource) -> "NodeAttributes":
        """Sort the rows of `files` into temporary files, and memory-map those.

        The temporary files are deleted at once. The operating system keeps their contents while they are mapped.
        """
        slot_count = sum(source.get_category_slots().values())
        numeric_feature_count = len(source.list_numeric_features())
        vector_sizes = find_vector_sizes(files, source.list_vector_features())
        schema = SCHEMA.append(VECTORS_FIELD) if vector_sizes else SCHEMA

        def build_chunk(table: pa.Table, day: int) -> dict[str, Columns]:
            columns = {
                "key": table["key"].to_numpy(),
                "day": np.full(len(table), day),
                "time": table["time"].cast("int64").fill_null(0).to_numpy(),
                "categories": to_matrix(table["categories"], slot_count),
                "numbers": to_matrix(table["numbers"], numeric_feature_count),
            }
            for index, (name, size) in enumerate(vector_sizes.items()):
                columns[_get_vector_column(name)] = to_unit_vectors(table["vectors"], index, size)
            return {"versions": columns}

        with create_temporary_directory() as temporary_directory:
            chunks = map(build_chunk, scan_files(files, schema), [file.day for file in files] or [0])
            save_tables(Path(temporary_directory), chunks, then_by=["day", "time"])
            return cls.load(Path(temporary_directory, "versions"))

    @classmethod
    def load(cls, directory: Path) -> "NodeAttributes":
        columns = load_table(directory)
        vectors = {
            unquote(column.removeprefix(VECTOR_COLUMN_PREFIX)): columns[column]
            for column in sorted(columns)
            if column.startswith(VECTOR_COLUMN_PREFIX)
        }
        return cls(columns["key"], columns["day"], columns["categories"], columns["numbers"], vectors)

    def save(self, directory: Path, day: int) -> None:
        """Save each key's latest version before `day`, without its date."""

        def build_chunk(rows: slice) -> dict[str, Columns]:
            keys = self.keys[rows]
            is_latest = self._find_latest_versions(keys, day) == rows.start + np.arange(len(keys))
            latest_rows = rows.start + np.flatnonzero(is_latest)
            columns = {
                "key": self.keys[latest_rows],
                "day": np.zeros_like(latest_rows),
                "categories": self.categories[latest_rows],
                "numbers": self.numbers[latest_rows],
                **{_get_vector_column(name): matrix[latest_rows] for name, matrix in self.vectors.items()},
            }
            return {directory.name: columns}

        save_tables(directory.parent, map(build_chunk, self.iter_slices()))

    def iter_slices(self) -> Iterator[slice]:
        """Yield slices of `ROW_CHUNK_SIZE` rows, or fewer if the vectors are long. An empty table yields one slice."""
        row_count = min(ROW_CHUNK_SIZE, CHUNK_VECTOR_VALUE_COUNT // max(sum(self.vector_sizes.values()), 1))
        return (slice(start, start + row_count) for start in range(0, max(len(self.keys), 1), row_count))

    @property
    def vector_sizes(self) -> dict[str, int]:
        """The size of each vector feature that some node has a value for."""
        return {name: matrix.shape[1] for name, matrix in self.vectors.items() if matrix.shape[1]}

    def select_vectors(self, source_name: str, sizes: Mapping[str, int]) -> "NodeAttributes":
        """Return these attributes with only the vector features in `sizes`, which a model was trained with.

        Raises:
            InputError: A feature has another size.
        """
        if self.vector_sizes == sizes and self.vectors.keys() == sizes.keys():
            return self
        vectors = {}
        for name, size in sizes.items():
            stored_size = self.vector_sizes.get(name)
            if stored_size and stored_size != size:
                raise InputError(
                    f"sources.{source_name}.features: the model reads vectors of {size:,} values from '{name}', but "
                    f"the latest have {stored_size:,}; restore them, and add the new ones as another column"
                )
            vectors[name] = self.vectors[name] if stored_size else np.zeros((len(self.keys), size), np.float32)
        return replace(self, vectors=vectors)

    @cached_property
    def is_dated(self) -> bool:
        return bool(self.days.any())

    def gather(self, keys: np.ndarray, days: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Return the categories and numbers of each key's latest version before its day in `days`.

        A key that has no such version gets padding for its categories and NaN for its numbers.
        """
        matches, matched_versions = self._match_versions(keys, days)
        categories = np.zeros((len(keys), self.categories.shape[1]), np.int64)
        categories[matches] = self.categories.take(matched_versions, 0)
        numbers = np.full((len(keys), self.numbers.shape[1]), np.nan)
        numbers[matches] = self.numbers.take(matched_versions, 0)
        return categories, numbers

    def gather_vectors(self, keys: np.ndarray, days: np.ndarray | int) -> dict[str, np.ndarray]:
        """Return each vector feature of the versions that `gather` reads, as (keys, size). A missing vector is zero."""
        if not self.vectors:
            return {}
        matches, matched_versions = self._match_versions(keys, days)
        vectors = {name: np.zeros((len(keys), matrix.shape[1]), np.float32) for name, matrix in self.vectors.items()}
        for name, matrix in self.vectors.items():
            vectors[name][matches] = matrix.take(matched_versions, 0)
        return vectors

    def _match_versions(self, keys: np.ndarray, days: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the `keys` that have a version before their day, and the rows of those versions."""
        # Without dates, all versions of a key are equal and are visible on every day, so any of them will do.
        versions = self._find_latest_versions(keys, days) if self.is_dated else find_indices(self._key_index, keys)
        matches = np.flatnonzero(versions >= 0)
        return matches, versions[matches]

    def _find_latest_versions(self, keys: np.ndarray, days: np.ndarray | int) -> np.ndarray:
        """Return the row of each key's latest version before its day, or -1, by vectorized binary search."""
        first_rows = self.keys.searchsorted(keys)
        low, high = first_rows, self.keys.searchsorted(keys, "right")
        while (is_searching := low < high).any():
            middle = (low + high) // 2
            is_before = self.days.take(middle, mode="clip") < days
            low = np.where(is_searching & is_before, middle + 1, low)
            high = np.where(is_before, high, middle)
        return np.where(low > first_rows, low - 1, -1)

    @cached_property
    def _key_index(self) -> KeyIndex:
        return build_sorted_key_index(self.keys)


def _get_vector_column(feature: str) -> str:
    """Return the name of a vector feature's column, which is also a file name."""
    return VECTOR_COLUMN_PREFIX + quote(feature, safe="")
