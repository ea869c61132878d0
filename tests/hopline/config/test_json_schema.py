import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from hopline.config.settings import Config

REPOSITORY_ROOT = Path(__file__).parents[3]
SCHEMA = json.loads((REPOSITORY_ROOT / "hopline.schema.json").read_text())


def test_schema_file_is_up_to_date():
    assert Config.model_json_schema() == SCHEMA, "run: hopline schema > hopline.schema.json"


def test_schema_accepts_every_example(config_file):
    example_files = [
        config_file,
        REPOSITORY_ROOT / "hopline.yaml",
        *REPOSITORY_ROOT.glob("examples/*/*.yaml"),
        *REPOSITORY_ROOT.glob("jobs/synthetic_logs/*.yaml"),
    ]
    for example_file in example_files:
        jsonschema.validate(yaml.safe_load(example_file.read_text()), SCHEMA)


@pytest.mark.parametrize(
    "section", ["graph: {topn: 3}", "model: {name: dienn}", "sources: {events: {path: a, columns: {label: b}}}"]
)
def test_schema_rejects_invalid_settings(config_file, section):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(config_file.read_text()) | yaml.safe_load(section), SCHEMA)
