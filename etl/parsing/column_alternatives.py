"""Merge the columns of a role that is mapped to several."""

from dataclasses import replace

from pyspark.sql import functions as F

from hopline.config.source import normalize_column_name
from hopline.etl.parsing.column_resolver import ColumnResolver
from hopline.etl.sources.fields import select_column
from hopline.etl.sources.readers import RawRows
from hopline.etl.sources.tables import SourceTable


def merge_alternative_columns(source_table: SourceTable, raw: RawRows) -> RawRows:
    """Add the column that `Source.get_column` names for each such role. It has the first cell that is not blank."""
    source, resolver = source_table.source, ColumnResolver(raw)
    merged_columns = {}
    for role in source.columns:
        alternatives = source.list_columns(role)
        if alternatives[1:] and (names := list(filter(None, map(resolver.find_column, alternatives)))):
            has_one_type = len(set(map(resolver.get_type, names))) == 1
            cells = []
            for name in names:
                text = resolver.get_text(name)
                has_value = text.isNotNull() & ~text.isin(source.get_null_values(role))
                cells.append(F.when(has_value, select_column(name) if has_one_type else text))
            merged_columns[source.get_column(role)] = F.coalesce(*cells)
    if not merged_columns:
        return raw
    # A list that stayed among the columns would be copied into the row of each of its elements.
    names = [name for name in raw.columns if normalize_column_name(name) in source_table.direct_columns]
    return replace(raw, frame=resolver.build_frame().withColumns(merged_columns), columns=[*names, *merged_columns])
