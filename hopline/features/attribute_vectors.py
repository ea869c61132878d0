"""Convert the `vectors` column of an attribute table to matrices of unit vectors, in which a missing vector is zero."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.storage.data_files import DataFile, scan_files

VECTORS_FIELD = pa.field("vectors", pa.list_(pa.list_(pa.float32())))  # one list for each feature, or null if missing


def find_vector_sizes(files: Sequence[DataFile], names: Sequence[str]) -> dict[str, int]:
    """Return the size of each of the features `names` in the latest of `files` that has a value for it, or else 0."""
    sizes = dict.fromkeys(names, 0)
    tables = scan_files(sorted(files, key=lambda file: -file.day), pa.schema([VECTORS_FIELD]))
    while not all(sizes.values()) and (table := next(tables, None)) is not None:
        for index, name in enumerate(names):
            lengths = pc.list_value_length(pc.list_element(table["vectors"], index))
            sizes[name] = sizes[name] or pc.max(lengths).as_py() or 0
    return sizes


def to_unit_vectors(vectors: pa.ChunkedArray, index: int, size: int) -> np.ndarray:
    """Return feature `index` of `vectors` as a float32 matrix (rows, size). A vector of another size is missing."""
    lists = pc.list_element(vectors, index)
    has_size = pc.equal(pc.list_value_length(lists), size).fill_null(False)
    mask = has_size.to_numpy()
    matrix = np.zeros((len(lists), size), np.float32)
    matrix[mask] = pc.list_flatten(lists.filter(has_size)).to_numpy().reshape(mask.sum(), size)
    # The squares of large float32 values would overflow.
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))[:, None]
    return np.divide(matrix, norms, out=matrix, where=norms > 0, casting="same_kind")
