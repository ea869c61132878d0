from pathlib import Path

import pytest

from hopline.config.loader import build_config
from hopline.config.settings import SampleSettings
from hopline.errors import InputError
from hopline.features.sample_spec import SampleSpec
from hopline.jobs.pipeline.model_inputs import _derive_model_config
from hopline.schema.event_types import EventTypes
from tests.support.rankers import make_model_spec

UNTYPED = {"sources": {"events": {"path": "log"}}}
TYPED = {
    "sources": {"events": {"path": "log", "event_weights": {"view": 1, "buy": 5}}},
    "samples": {"positive_types": ["buy"]},
}
REWEIGHTED = {"sources": {"events": {"path": "log", "event_weights": {"cart": 2}}}, "graph": {"event_types": ["cart"]}}


def derive_model_config(trained_values, current_values):
    """Return the configuration that a model was trained with, and the one that is derived for scoring it."""
    trained, current = (build_config(values, Path("/data"), "test") for values in (trained_values, current_values))
    sample_spec = SampleSpec(trained.samples, [], ["item"], event_types=trained.sources.event_types)
    return trained, _derive_model_config(current, make_model_spec(trained.model, sample_spec), trained.samples)


@pytest.mark.parametrize(("trained_values", "current_values"), [(UNTYPED, TYPED), (TYPED, REWEIGHTED)])
def test_model_config_has_the_event_types_of_training(trained_values, current_values):
    trained, derived = derive_model_config(trained_values, current_values)
    assert (derived.sources, derived.samples, derived.graph.event_types) == (trained.sources, trained.samples, None)


def test_model_config_without_the_role_raises():
    with pytest.raises(InputError, match=r"it reads event types; set sources\.events\.event_weights"):
        derive_model_config(TYPED, UNTYPED)


@pytest.mark.parametrize(
    ("champion_weights", "challenger_weights", "positive_types", "expected"),
    [
        ({}, {"view": 1, "buy": 5}, None, True),
        ({}, {"view": 0, "buy": 5}, None, False),
        ({}, {"view": 1, "buy": 5}, ["buy"], False),
        ({"buy": 2}, {"view": 1, "buy": 5}, ["buy"], True),
        ({"view": 0, "buy": 2}, {"view": 0, "cart": 1}, None, True),
        ({"view": 0, "buy": 2}, {"view": 1}, ["view"], False),
        ({"view": 0, "buy": 2}, {}, None, False),
    ],
)
def test_champion_needs_types_that_select_the_challengers_positives(
    champion_weights, challenger_weights, positive_types, expected
):
    champion, challenger = (
        SampleSpec(settings, [], ["item"], True, event_types=EventTypes.from_weights(weights) if weights else None)
        for weights, settings in (
            (champion_weights, SampleSettings()),
            (challenger_weights, SampleSettings(positive_types=positive_types)),
        )
    )
    assert champion.can_select_positives_of(challenger) == expected
