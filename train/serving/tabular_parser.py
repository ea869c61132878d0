"""Convert the input of a `table` model, in any column types, to the rows that the ETL would write to `samples`."""

from typing import Any

import numpy as np
import pandas as pd

from hopline.arrays import Columns
from hopline.errors import InputError
from hopline.schema.keys import TABLE_ROW_KEY
from hopline.schema.splits import Split
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.model_spec import ModelSpec
from hopline.train.serving.categories import parse_categories
from hopline.train.serving.values import parse_number


def parse_table_rows(frame: pd.DataFrame, model_spec: ModelSpec, vocabulary: Vocabulary) -> Columns:
    """Return one row of `samples`, with one candidate, for each row of `frame`."""
    sample_spec = model_spec.samples
    rows = {"date": np.full(len(frame), Split.UNDATED), "candidate": np.full((len(frame), 1), TABLE_ROW_KEY)}
    if sample_spec.category_slots:
        key_matrices = []
        for feature in sample_spec.category_slots:
            codes, cells = _factorize_cells(frame[feature])
            key_matrices.append(parse_categories(feature, feature, cells, model_spec, vocabulary)[codes])
        rows["categories"] = np.hstack(key_matrices)
    if sample_spec.numbers:
        rows["numbers"] = np.stack([_parse_numeric_column(frame[feature]) for feature in sample_spec.numbers], 1)
    return rows


def _factorize_cells(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index in a list of cells, which has no duplicates if all cells are scalars of one type."""
    # `factorize` cannot hash a list, and it would merge True with 1.
    if column.dtype == object and pd.api.types.infer_dtype(column).startswith(("mixed", "unknown")):
        return np.arange(len(column)), list(column)
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    return codes, list(cells.array)


def _parse_numeric_column(column: pd.Series) -> np.ndarray:
    """Return the values as float64, with NaN for a missing value."""
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, cells = _factorize_cells(column)
        numbers = np.array([parse_number(column.name, cell) for cell in cells])[codes]
    if (is_infinite := np.isinf(numbers)).any():
        raise InputError(f"{column.name}: {numbers[is_infinite][0]} is not a finite number")
    return numbers
