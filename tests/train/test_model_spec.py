"""Which relations of the graph a model reads and stores."""

from dataclasses import replace

import pytest

from hopline.config.model import ModelSettings
from hopline.errors import InputError
from hopline.train.model_spec import select_model_relations
from tests.support.rankers import make_ranker


@pytest.mark.parametrize(
    ("model", "expected_relations", "needs_user"),
    [
        ({"name": "wide_deep"}, "", False),
        ({"name": "wide_deep_gr"}, "companion bought_for bought_by u2i i2u", True),
        ({"name": "wide_deep_gr", "relations": ["companion"]}, "companion u2i", True),
        ({"name": "wide_deep_gr", "relations": ["companion"], "graph_match": False}, "companion", True),
        ({"relations": ["i2i"]}, "i2i", False),
    ],
)
def test_serving_sample_spec_have_only_relations_in_use(model, expected_relations, needs_user):
    model_spec = make_ranker(**model).model_spec
    sample_settings = model_spec.samples.settings.model_copy(update={"habits": False})
    model_spec = replace(model_spec, samples=replace(model_spec.samples, settings=sample_settings))
    assert [relation.name for relation in model_spec.serving_sample_spec.relations] == expected_relations.split()
    assert model_spec.needs_user == needs_user


@pytest.mark.parametrize(
    ("model", "built_relations", "message"),
    [
        ({"name": "wide_deep_gr"}, "i2i", "come from 'tickets' or 'links'"),
        ({"name": "item_cf"}, "q2i", "needs i2i"),
        ({}, "companion", "graph_attention, or u2i"),
        ({"relations": ["i2u"]}, "i2i i2u", "no part of this graph_context reads i2u"),
        ({"statistics": ["pagerank"]}, "i2i", "graph.pagerank: true"),
    ],
)
def test_model_with_missing_graph_input_is_rejected(model, built_relations, message):
    sample_spec = make_ranker().model_spec.samples
    relations = [relation for relation in sample_spec.relations if relation.name in built_relations.split()]
    sample_spec = replace(sample_spec, relations=relations, statistics=[])
    with pytest.raises(InputError, match=message):
        select_model_relations(ModelSettings(**model).apply_preset(), sample_spec)
