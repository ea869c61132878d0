"""Parse the cells of a `vector` feature, which are typed lists or text, and find the size that they should have."""

import re
from operator import itemgetter

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.etl.sources.file_tasks import translate_read_errors
from hopline.schema.keys import MISSING_VALUES, TRIMMED_CHARACTERS

MAX_VECTOR_SIZE = 4096
BRACKETS = "[](){}"
NUMPY_SCALAR_PATTERN = r"np\.float\d+\(([^)]*)\)"  # how NumPy 2 prints the elements of a Python list


def is_vector_type(cell_type: T.DataType) -> bool:
    """Return whether a column of `cell_type` can hold vectors. A column that is all null can have any scalar type."""
    if isinstance(cell_type, T.ArrayType):
        return isinstance(cell_type.elementType, T.NumericType | T.StringType | T.NullType)
    return isinstance(cell_type, T.AtomicType | T.NullType)


def split_vector_text(text: Column, separator: str) -> Column:
    """Split `text` into an array of strings, which is null if `text` denotes a missing value.

    The delimiter is the first of `separator`, a semicolon, a comma and whitespace that `text` contains. If it is not a
    comma, a comma is a decimal mark.
    """
    unwrapped = F.when(text.contains("np."), F.regexp_replace(text, NUMPY_SCALAR_PATTERN, "$1")).otherwise(text)
    values = F.btrim(unwrapped, F.lit(BRACKETS + TRIMMED_CHARACTERS))
    elements = F.when(F.lower(text).isin(*MISSING_VALUES) | (values == ""), None)
    for delimiter in (separator, ";"):
        if delimiter.strip(", "):
            with_points = F.replace(values, F.lit(","), F.lit("."))
            elements = elements.when(text.contains(delimiter), F.split(with_points, re.escape(delimiter)))
    return elements.when(text.contains(","), F.split(values, ",")).otherwise(F.split(values, r"\s+"))


def parse_elements(elements: Column) -> Column:
    """Convert an array to floats. An element that is not a number becomes null, and an empty array becomes null."""
    return F.when(F.size(elements) > 0, F.transform(elements, lambda element: element.try_cast("float")))


def is_finite(vector: Column) -> Column:
    # Spark orders NaN above infinity.
    return F.forall(vector, lambda element: F.coalesce(F.abs(element) < float("inf"), F.lit(False)))


def find_usual_sizes(rows: DataFrame, file: Column, vector: Column) -> dict[str, int]:
    """Return the most frequent size of `vector` in each `file` of `rows`, by a Spark job. Ties take the largest."""
    with translate_read_errors():
        groups = rows.groupBy(file.alias("file"), F.array_size(vector).alias("size")).count().collect()
    groups = sorted((group for group in groups if group["size"]), key=itemgetter("count", "size"))
    return {group["file"]: group["size"] for group in groups}  # The last size of each file is its most frequent.
