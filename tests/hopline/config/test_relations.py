import pytest

from hopline.config.loader import load_config
from hopline.config.relations import resolve_relations
from hopline.errors import InputError

ROLES = {"user", "query", "item"}


def test_relation_settings_override_graph_settings(config_file):
    config = load_config(config_file, ["graph.top_n=9", "graph.relations.i2i.top_n=2", "graph.relations.q2i="])
    settings = [(relation.name, relation.top_n, relation.window_days) for relation in resolve_relations(config, ROLES)]
    assert settings == [("q2i", 9, 7), ("i2i", 2, 7)]


def test_relation_without_its_role_is_rejected(config_file):
    config = load_config(config_file, ["graph.relations.i2i=", "graph.relations.q2i="])
    with pytest.raises(InputError, match="q2i needs events with the role 'query'"):
        resolve_relations(config, {"user", "item"})


def test_transitions_without_sessions_or_users_are_rejected(config_file):
    with pytest.raises(InputError, match="i2i_next needs events with the role 'user'"):
        resolve_relations(load_config(config_file, ["graph.relations.i2i_next="]), {"item"})


def test_relation_without_its_source_is_rejected(config_file):
    with pytest.raises(InputError, match="companion needs a 'tickets' source"):
        resolve_relations(load_config(config_file, ["graph.relations.companion="]), ROLES)


@pytest.mark.parametrize(
    ("roles", "expected_names"),
    [(ROLES, ["q2q", "q2i", "i2i", "i2q"]), ({"session", "item"}, ["i2i"]), ({"query", "item"}, ["q2i", "i2q"])],
)
def test_default_relations_follow_the_event_roles(config_file, roles, expected_names):
    assert [relation.name for relation in resolve_relations(load_config(config_file), roles)] == expected_names


@pytest.mark.parametrize(
    ("override", "expected_windows"),
    [
        ("sources.tickets.path=t", {"companion": 365, "bought_for": 365, "bought_by": 365, "u2i": 30, "i2u": 30}),
        ("sources.links.friends.path=f", {"u2i": 30, "i2u": 30, "friends": 3660}),
        ("sources.links.next={path: p, src_type: item, dst_type: item}", {"next": 3660}),
    ],
)
def test_tickets_and_links_add_default_relations(config_file, override, expected_windows):
    added_relations = resolve_relations(load_config(config_file, [override]), ROLES)[4:]
    assert {relation.name: relation.window_days for relation in added_relations} == expected_windows
    assert {relation.top_n for relation in added_relations} == {20}
