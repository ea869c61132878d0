import pytest
import yaml

from hopline.jobs.init.yaml_writer import dump_commented_yaml


@pytest.mark.parametrize("text", ["no", "007", "a: b", "a #b", "two\nlines", "*", "a ", "2021-13-45", "é😀", "\x85😀"])
def test_any_string_survives_a_round_trip(text):
    document = {"a": {text: text, "b": [text]}}
    assert yaml.safe_load(dump_commented_yaml(document, {("a",): text}, [])) == document
