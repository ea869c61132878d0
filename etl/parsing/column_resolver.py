"""Look up the columns of a source by name, ignoring the letter case and spacing of its header."""

from itertools import count

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.config.source import normalize_column_name
from hopline.etl.parsing import values
from hopline.etl.sources.readers import RawRows, select_column


class ColumnResolver:
    """The columns of one `RawRows`, and the temporary columns that are computed from them.

    A `name` parameter is a result of `find_column`. None denotes a missing column, which is read as null strings.
    """

    def __init__(self, raw: RawRows) -> None:
        self._frame = raw.frame
        self._original_names = {normalize_column_name(name): name for name in raw.columns}
        self._column_types = {field.name: field.dataType for field in raw.frame.schema}
        self._text_columns: dict[str | None, Column] = {None: F.lit(None).cast("string")}
        self._pending_columns: dict[str, Column] = {}  # temporary columns that are not in `_frame` yet
        self._temporary_ids = count()

    def build_frame(self) -> DataFrame:
        """Return the rows with all temporary columns.

        The columns are added in one projection, because one each would overflow Spark's stack on a wide source.
        """
        self._frame = self._frame.withColumns(self._pending_columns)
        self._pending_columns = {}
        return self._frame

    def find_column(self, column: str) -> str | None:
        """Return the name of `column` as the source spells it, or None if the source has no such column."""
        return self._original_names.get(normalize_column_name(column))

    def add_temporary_column(self, expression: Column) -> Column:
        """Return a reference to a new column, so that Spark evaluates `expression` once however often it is used."""
        name = f"_hopline_{next(self._temporary_ids)}"
        self._pending_columns[name] = expression
        return F.col(name)

    def get_type(self, name: str | None) -> T.DataType:
        return self._column_types[name] if name else T.StringType()

    def get_text(self, name: str | None) -> Column:
        """Return the column as trimmed strings."""
        if name and name not in self._text_columns:
            text = values.parse_text(select_column(name), self.get_type(name))
            self._text_columns[name] = self.add_temporary_column(text)
        return self._text_columns[name]

    def get_typed_value(self, name: str | None) -> tuple[Column, T.DataType]:
        """Return the column in its original type, trimmed if it is a string, and that type."""
        cell_type = self.get_type(name)
        if name and not isinstance(cell_type, T.StringType):
            return select_column(name), cell_type
        return self.get_text(name), cell_type

    def is_blank(self, name: str) -> Column:
        cell, cell_type = self.get_typed_value(name)
        return cell.isNull() | F.isnan(cell) if isinstance(cell_type, T.FractionalType) else cell.isNull()

    def evaluate_expression(self, sql: str, replacements: dict[str, Column]) -> Column:
        """Evaluate `sql` on the source's columns, with `replacements` substituted for the columns of those names."""
        originals = {name: self.add_temporary_column(select_column(name)) for name in replacements}
        self._frame = self.build_frame().withColumns(replacements)
        result = self.add_temporary_column(F.expr(sql))
        self._frame = self.build_frame().withColumns(originals)
        return result
