import re
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args, get_type_hints

import pytest

from hopline.jobs.cli.parser import COMMANDS
from hopline.results import FLATTEN, OMIT_DEFAULT, Caveats, CommandResult, to_json
from hopline.schema.splits import Split

DOCUMENTED_KEYS = set(re.findall(r"^\| `(\w+)` \|", (Path(__file__).parents[2] / "docs/results.md").read_text(), re.M))


@dataclass(frozen=True)
class ExampleResult(CommandResult):
    days: list[int]
    champion: int | None
    caveats: Caveats | None = field(default=None, metadata=FLATTEN)
    skipped: str | None = field(default=None, metadata=OMIT_DEFAULT)


def iter_json_keys(annotation):
    if is_dataclass(annotation):
        for result_field in fields(annotation):
            if result_field.metadata != FLATTEN:
                yield result_field.name
            yield from iter_json_keys(get_type_hints(annotation)[result_field.name])
    for argument in get_args(annotation):
        yield from iter_json_keys(argument)


def test_to_json_omits_defaults_and_keeps_null():
    result = to_json(ExampleResult([Split.TEST], None))
    assert result == {"days": [3], "champion": None}
    assert type(result["days"][0]) is int


def test_to_json_flattens_nested_result():
    result = ExampleResult([], 2, Caveats(False, ("friend",)), "no logs", generated_data=True)
    assert to_json(result) == {
        "generated_data": True,
        "days": [],
        "champion": 2,
        "sampled_negatives": False,
        "undated_links": ["friend"],
        "skipped": "no logs",
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_command_result_keys_are_documented(name):
    keys = set(iter_json_keys(get_type_hints(resolve_name(COMMANDS[name].function))["return"]))
    assert keys
    assert keys - DOCUMENTED_KEYS == set()
