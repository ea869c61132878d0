"""`hopline schema`."""

from dataclasses import dataclass, field
from typing import Any

from hopline.config.settings import Config
from hopline.results import FLATTEN, CommandResult


@dataclass(frozen=True)
class SchemaResult(CommandResult):
    schema: dict[str, Any] = field(metadata=FLATTEN)


def run_schema() -> SchemaResult:
    return SchemaResult(Config.model_json_schema())
