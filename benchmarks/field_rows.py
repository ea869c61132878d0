"""Generate a table with 39 categorical fields, as many as Criteo has. It is for timing, not for model quality."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from search_log import sample_power_law

CARDINALITIES = np.geomspace(4, 100_000, 39).astype(int)
FIELDS = [f"f{index}" for index in range(len(CARDINALITIES))]


def write_field_rows(output_file: Path, row_count: int, seed: int, skew: float) -> None:
    """Write a Parquet file whose labels follow a logistic model with one random weight per field value."""
    rng = np.random.default_rng(seed)
    columns = [sample_power_law(rng, cardinality, skew, row_count) for cardinality in CARDINALITIES]
    field_logits = (
        rng.normal(0, 0.2, cardinality)[column] for cardinality, column in zip(CARDINALITIES, columns, strict=True)
    )
    logits = sum(field_logits) - 1
    labels = (rng.logistic(size=row_count) < logits).astype(np.int32)
    pq.write_table(pa.table([labels, *columns], ["label", *FIELDS]), output_file, row_group_size=100_000)
