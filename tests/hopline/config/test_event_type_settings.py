import pytest

from hopline.config.loader import load_config, override_settings
from hopline.config.relations import resolve_relations
from hopline.errors import InputError
from hopline.etl.sources.tables import list_source_tables
from hopline.fingerprint import compute_fingerprint

WEIGHTS = "sources.events.event_weights={' Buy': 5, view: 1, remove: 0, 2: 1}"


def test_event_types_ignore_spelling_and_order(config_file):
    config = load_config(config_file, [WEIGHTS, "samples.positive_types=[BUY, 2]"])
    other = override_settings(config, {"sources.events.event_weights": {"2": 1, "VIEW": 1, "buy": 5, "remove": 0}})
    assert compute_fingerprint(config.sources) == compute_fingerprint(other.sources)
    assert config.sources.event_types.names == ("remove", "2", "view", "buy")
    assert config.sources.event_types.list_positive_codes(config.samples.positive_types) == [2, 4]
    assert config.sources.event_types.list_positive_codes(None) == [0, 2, 3, 4]


def test_event_type_column_is_read_only_with_weights(config_file):
    untyped, typed = (list_source_tables(load_config(config_file, keys).sources)["events"] for keys in ([], [WEIGHTS]))
    assert typed.named_columns - untyped.named_columns == {"event_type"}
    assert typed.columns == [*untyped.columns, "event_type"]


def test_graph_event_types_apply_only_to_relations_of_events(config_file):
    relations = "graph.relations={u2i: {}, i2u: {event_types: [view]}, companion: {}}"
    config = load_config(config_file, [WEIGHTS, "sources.tickets.path=t", "graph.event_types=[buy]", relations])
    actual = {
        relation.name: (relation.event_types, relation.type_weights, relation.reverse)
        for relation in resolve_relations(config, {"user", "item"})
    }
    assert actual == {
        "u2i": (("buy",), (0, 0, 0, 0, 5), "u2i reversed"),
        "i2u": (("view",), (0, 0, 0, 1, 0), "i2u reversed"),
        "companion": (None, (), "companion"),
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sources.events.columns.event_type=action"], "needs the types in 'action' with their weights"),
        (["sources.events.event_weights={view: 1, View: 2}"], "'view' is given twice"),
        (["sources.events.event_weights={' ': 1}"], "a type cannot be blank"),
        (["sources.events.event_weights={view: -1}"], "event_weights.view: .* greater than or equal to 0"),
        (["sources.events.event_weights={view: 0}"], "at least one type needs a weight above 0"),
        ([f"sources.events.event_weights={dict.fromkeys(range(17), 1)}"], "at most 16 items"),
        (["samples.positive_types=[buy]"], "samples.positive_types needs event types"),
        ([WEIGHTS, "samples.positive_types=[buys]"], "positive_types .* unknown event type 'buys'; did you mean 'buy'"),
        ([WEIGHTS, "samples.positive_types=[remove]"], "'remove' has the weight 0"),
        ([WEIGHTS, "samples.positive_types=[]"], "at least 1 item"),
        ([WEIGHTS, "samples.positive_types=[buy]", "sources.impressions.path=i"], "cannot go with 'impressions'"),
        ([WEIGHTS, "graph.event_types=[cart]"], "graph.event_types .* unknown event type 'cart'"),
        ([WEIGHTS, "graph.relations.i2i.event_types=[cart]"], "i2i.event_types .* unknown event type 'cart'"),
        ([WEIGHTS, "graph.relations.companion.event_types=[buy]"], "companion is not built from events"),
    ],
)
def test_invalid_event_type_setting_names_the_cause(config_file, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(config_file, overrides)
