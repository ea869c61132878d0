"""The settings that every source has. docs/data.md and docs/files.md explain each key."""

import codecs
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, GetJsonSchemaHandler, field_validator

from hopline.config.base import FingerprintedSection, validate_names

FileFormat = Literal["csv", "json", "parquet", "delta"]
DecimalMark = Literal[".", ","]
ID_ROLES = {
    *("user", "session", "request", "event_id", "query", "item", "clicked_items"),
    *("order", "buyer", "passenger", "src", "dst"),
}
ColumnNames = str | Annotated[list[str], Field(min_length=1)]
CATALOG_SCHEME = "table://"


def normalize_column_name(column: str) -> str:
    """Return a form of `column` that ignores case and surrounding whitespace, for matching names across files."""
    return column.strip().casefold()


def to_list(value: str | list[str]) -> list[str]:
    """Return the values of a setting that is either one text or a list."""
    return [value] if isinstance(value, str) else value


class Source(FingerprintedSection):
    """The settings that every source has. `columns` maps each of `roles` to a column of the files."""

    roles: ClassVar[tuple[str, ...]]
    required_roles: ClassVar[tuple[str, ...]]
    optional_keys: ClassVar[tuple[str, ...]] = ("delimiter", "list_separator", "null_values")

    path: str | Annotated[list[str], Field(min_length=1)]
    format: FileFormat | None = None
    header: list[str] | None = Field(default=None, min_length=1)
    columns: dict[str, ColumnNames] = {}
    where: str | None = None
    time_format: str | None = None
    decimal: DecimalMark | None = None
    delimiter: str | None = Field(default=None, pattern='^[^"\\r\\n]+$')
    escape: Literal['"', "\\"] = '"'
    encoding: str = "utf-8"
    max_reject_share: float = Field(default=0.1, ge=0, le=1)
    list_separator: str | None = Field(default=None, min_length=1)
    null_values: list[str] = ["null", "NULL", "\\N", "NaN", "nan", "None", "undefined", "-1"]

    @field_validator("columns", mode="before")
    @classmethod
    def _validate_roles(cls, columns: Any) -> Any:
        return validate_names(columns, cls.roles, "role")

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)  # It refuses a codec that is not for text, such as hex.
        except LookupError as error:
            raise ValueError(str(error)) from None
        return codecs.lookup(encoding).name.removesuffix("-sig")

    @property
    def paths(self) -> list[str]:
        return to_list(self.path)

    @property
    def catalog_uri(self) -> str | None:
        """The `path`, if it names a table of the Spark session's catalog."""
        return self.paths[0] if len(self.paths) == 1 and self.paths[0].startswith(CATALOG_SCHEME) else None

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Add the roles to the JSON Schema of `columns`, so that an editor can complete them."""
        schema = handler(core_schema)
        columns_schema = handler.resolve_ref_schema(schema)["properties"]["columns"]
        columns_schema["properties"] = dict.fromkeys(cls.roles, columns_schema["additionalProperties"])
        columns_schema["additionalProperties"] = False
        return schema

    @property
    def active_roles(self) -> tuple[str, ...]:
        """The roles that are read from the files if these have their columns."""
        return self.roles

    def get_column(self, role: str) -> str:
        """Return the name of the role's column. Several columns are merged into one with a name such as `a or b`."""
        return " or ".join(self.list_columns(role))

    def list_columns(self, role: str) -> list[str]:
        return to_list(self.columns.get(role, role))

    def get_null_values(self, role: str) -> list[str]:
        """Return the texts that are no id. The defaults do not apply to queries, which users type."""
        is_default = self.null_values == type(self).model_fields["null_values"].default
        return self.null_values if role in ID_ROLES and not (role == "query" and is_default) else []

    @property
    def id_columns(self) -> set[str]:
        """The normalized names of the columns that hold ids."""
        return {normalize_column_name(name) for role in ID_ROLES & {*self.roles} for name in self.list_columns(role)}

    def list_headers(self) -> list[list[str]]:
        """Return the possible column lists of a file that has no header row."""
        return [self.header] if self.header else []
