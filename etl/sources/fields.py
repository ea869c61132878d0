"""Select the columns and the nested fields of a DataFrame by name, ignoring letter case."""

from collections.abc import Collection, Iterator, Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.config.source import normalize_column_name
from hopline.etl.sources.field_names import split_field_name

UUID_BYTES = 16
CONTROL_CHARACTERS = r"[\x00-\x08\x0e-\x1f]"


def quote_name(name: str) -> str:
    """Return the SQL for the column with the literal name `name`, which may contain dots or backticks."""
    return f"`{name.replace('`', '``')}`"


def select_column(name: str) -> Column:
    return F.col(quote_name(name))


def is_column_selected(column: str, names: Collection[str] | None) -> bool:
    """Return whether one of the normalized `names` is the top-level `column` or a field in it. None selects all."""
    column = normalize_column_name(column)
    return names is None or column in names or any(name.startswith((f"{column}.", f"{column}[")) for name in names)


def list_fields(data_type: T.DataType, prefix: str = "") -> Iterator[str]:
    """Yield the name of each field in `data_type` that has no fields of its own."""
    if isinstance(data_type, T.ArrayType):
        yield from list_fields(data_type.elementType, prefix)
    elif isinstance(data_type, T.StructType):
        for field in data_type:
            yield from list_fields(field.dataType, f"{prefix}.{field.name}" if prefix else field.name)
    else:
        yield prefix


def select_fields(schema: T.StructType, names: Collection[str] | None, id_names: Collection[str]) -> dict[str, Column]:
    """Return an expression for each of the normalized `names` that `schema` has, by its spelling in `schema`.

    If `names` is None, all fields are selected, and every binary value becomes text. Otherwise only those of `id_names`
    do, because a served model hashes the bytes of a category as they are.
    """
    spellings = {normalize_column_name(name): name for name in (*list_fields(schema), *schema.names)}
    if names is None:
        names = id_names = list(map(normalize_column_name, list_fields(schema)))
    fields = {}
    for field in schema:
        root = normalize_column_name(field.name)
        for name in sorted(name for name in names if name == root or name.startswith((f"{root}.", f"{root}["))):
            steps = [] if name == root else split_field_name(name.removeprefix(root))
            if (data_type := _find_type(field.dataType, steps)) and (name == root or name not in fields):
                value = _select(select_column(field.name), field.dataType, steps)
                fields[name] = _convert_binary(value, data_type) if name in id_names else value
    return {spellings.get(name, name): column for name, column in fields.items()}


def _find_struct_field(struct_type: T.StructType, key: str) -> T.StructField | None:
    return next((field for field in struct_type if normalize_column_name(field.name) == key), None)


def _find_type(data_type: T.DataType, steps: Sequence[str | int]) -> T.DataType | None:
    """Return the type that `steps` select from `data_type`, or None if it has no such field."""
    match data_type, steps:
        case _, []:
            return data_type
        case T.ArrayType() as array_type, [int(), *later_steps]:
            return _find_type(array_type.elementType, later_steps)
        case T.ArrayType() as array_type, _:
            selected_type = _find_type(array_type.elementType, steps)
            return selected_type if isinstance(selected_type, T.ArrayType | None) else T.ArrayType(selected_type)
        case T.MapType() as map_type, [str(), *later_steps]:
            return _find_type(map_type.valueType, later_steps)
        case T.StructType() as struct_type, [str(key), *later_steps] if field := _find_struct_field(struct_type, key):
            return _find_type(field.dataType, later_steps)
    return None


def _select(value: Column, data_type: T.DataType, steps: Sequence[str | int]) -> Column:
    """Apply `steps`, for which `_find_type` has a result. A key selects from each element of a list."""
    if not steps:
        return value
    step, *later_steps = steps
    if isinstance(data_type, T.ArrayType):
        element_type = data_type.elementType
        if isinstance(step, int):
            return _select(F.get(value, step), element_type, later_steps)
        elements = F.transform(value, lambda element: _select(element, element_type, steps))
        has_lists = isinstance(_find_type(element_type, steps), T.ArrayType)
        return F.flatten(F.array_compact(elements)) if has_lists else elements
    if isinstance(data_type, T.MapType):
        entries = F.map_filter(value, lambda key, _: F.lower(key.cast("string")) == step)
        return _select(F.get(F.map_values(entries), 0), data_type.valueType, later_steps)
    assert isinstance(data_type, T.StructType)
    field = _find_struct_field(data_type, str(step))
    assert field
    return _select(value[field.name], field.dataType, later_steps)


def _convert_binary(value: Column, data_type: T.DataType) -> Column:
    """Convert bytes to the text that they encode, or else to a UUID if there are 16, or else to hexadecimal digits."""
    if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.BinaryType):
        return F.transform(value, lambda element: _convert_binary(element, T.BinaryType()))
    if not isinstance(data_type, T.BinaryType):
        return value
    text, digits = value.cast("string"), F.lower(F.hex(value))
    uuid = F.regexp_replace(digits, "(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    is_text = F.is_valid_utf8(text) & ~text.rlike(CONTROL_CHARACTERS)
    return F.when(is_text, text).when(F.length(value) == UUID_BYTES, uuid).otherwise(digits)
