"""Read a Parquet file as Arrow tables whose types Spark supports."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from hopline.config.source import DecimalMark
from hopline.etl.sources.file_layout import FileLayout, FileSplit
from hopline.etl.sources.text_files import open_file

PARQUET_MAGIC = b"PAR1"
BATCH_CELL_COUNT = 1 << 19
MAX_DECIMAL_PRECISION = 38
SUPPORTED_TYPES = {pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.date32()}
CONVERTED_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.date64(): pa.date32(),
    pa.binary(): pa.binary(),
    pa.large_binary(): pa.binary(),
}


def has_parquet_magic(file: str) -> bool:
    with open_file(file) as stream:
        return stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC


def detect_parquet_layout(file: str, decimal_mark: DecimalMark | None) -> FileLayout | None:
    """Return the layout of `file`, or None if it has no rows."""
    with open_file(file) as stream:
        parquet_file = pq.ParquetFile(stream)
    # Spark and Hive write instants as INT96 or with a legacy annotation, which Arrow reads as times without a zone.
    utc_columns = {
        name
        for leaf in parquet_file.schema
        if leaf.physical_type == "INT96" or "isAdjustedToUTC=true" in str(leaf.logical_type)
        for name in (leaf.path, leaf.path.partition(".")[0])
    }
    schema = pa.schema(
        (field.name, _convert_type(field.type, field.name in utc_columns)) for field in parquet_file.schema_arrow
    )
    return FileLayout(schema, _read_split, decimal_mark) if parquet_file.metadata.num_rows else None


def _convert_type(data_type: pa.DataType, is_utc: bool) -> pa.DataType:
    """Return the type that Spark gets for `data_type`. It is text if Spark has no equivalent."""
    match data_type:
        case pa.TimestampType():
            return pa.timestamp("us", "UTC" if data_type.tz or is_utc else None)
        case pa.DictionaryType():
            return _convert_type(data_type.value_type, is_utc)
        case pa.BaseExtensionType():
            return _convert_type(data_type.storage_type, is_utc)
        case pa.StructType():
            return pa.struct((field.name, _convert_type(field.type, is_utc)) for field in data_type)
        case pa.MapType():
            return pa.map_(_convert_type(data_type.key_type, is_utc), _convert_type(data_type.item_type, is_utc))
        case pa.ListType() | pa.LargeListType() | pa.FixedSizeListType():
            return pa.list_(_convert_type(data_type.value_type, is_utc))
        case pa.Decimal128Type() | pa.Decimal256Type():
            is_supported = data_type.precision <= MAX_DECIMAL_PRECISION
            return pa.decimal128(data_type.precision, data_type.scale) if is_supported else pa.string()
        case pa.FixedSizeBinaryType():
            return pa.binary()
        case pa.DurationType():
            return pa.int64()
    return data_type if data_type in SUPPORTED_TYPES else CONVERTED_TYPES.get(data_type, pa.string())


def _read_split(split: FileSplit, schema: pa.Schema) -> Iterator[pa.Table]:
    with open_file(split.file) as stream:
        # In nanoseconds, an INT96 time after 2262 would overflow.
        parquet_file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", buffer_size=1 << 20)
        group_count = parquet_file.num_row_groups
        first, end = (group_count * (split.split_index + offset) // split.split_count for offset in (0, 1))
        for row_group in range(first, end):
            metadata = parquet_file.metadata.row_group(row_group)
            # A row of a list column can hold thousands of values.
            value_count = max(metadata.column(index).num_values for index in range(metadata.num_columns))
            row_width = len(schema) + value_count // max(1, metadata.num_rows)
            batches = parquet_file.iter_batches(
                max(1, BATCH_CELL_COUNT // row_width), [row_group], schema.names, use_threads=False
            )
            for batch in batches:
                yield pa.Table.from_batches([batch]).select(schema.names).cast(schema, safe=False)
