"""The default and the validation of `model.cross_attributes`."""

import pytest

from hopline.config.crosses import resolve_cross_attributes
from hopline.config.settings import Config

SOURCES = {
    "events": {"path": "unused"},
    "users": {"path": "unused", "features": {"age": "category", "skills": "categories"}, "max_categories": 9},
    "items": {"path": "unused", "features": {"tags": "categories", "price": "number", "text": "vector"}},
    "queries": {"path": "unused", "features": {"topic": "category"}},
}


@pytest.mark.parametrize(
    ("model", "candidate", "expected"),
    [
        ({"name": "can"}, "item", ["users.age", "items.tags"]),
        ({"name": "wide_deep_gr"}, "query", ["users.age", "queries.topic"]),
        ({"name": "cartesian", "cross_attributes": []}, "item", []),
        ({"co_action": True, "cross_attributes": "users.skills"}, "item", ["users.skills"]),
        ({"name": "deepfm", "cross_attributes": ["users.age"]}, "item", []),
    ],
)
def test_cross_attributes_resolve_by_model_and_candidate(model, candidate, expected):
    config = Config(sources=SOURCES, model=model)
    assert resolve_cross_attributes(config.model, config.sources, candidate) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("items.tag", "unknown attribute 'items.tag'; did you mean 'items.tags'"),
        ("items.price", "'items.price' is a number"),
        ("items.text", "'items.text' is a vector"),
        ("queries.topic", "features of users or items, .* they have users.age"),
        ("tags", "written as items.<feature>"),
    ],
)
def test_invalid_cross_attribute_raises(name, message):
    with pytest.raises(ValueError, match=f"model.cross_attributes: .*{message}"):
        Config(sources=SOURCES, model={"name": "can", "cross_attributes": [name]})
