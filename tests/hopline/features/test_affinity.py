import numpy as np
import pyarrow as pa

from hopline.config.settings import SampleSettings
from hopline.features import affinity
from hopline.lookup import Lookup
from hopline.schema.dates import get_day_start_micros

ROBOT_KEY = 10**9
PERSON_KEY = 10**9 + 1


def count_item_affinities(user_keys, item_keys):
    """Count the affinities of a list of events, each of which is one second older than the previous one."""
    times = get_day_start_micros(20210607, "UTC") - 10**6 * np.arange(1, len(user_keys) + 1)
    events = pa.table({"user_key": user_keys, "item": item_keys, "time": times})
    return affinity.count_affinities(events, ["item"], 20210607, SampleSettings(), "UTC")


def test_user_over_the_limit_keeps_total_and_newest_items():
    table = count_item_affinities([ROBOT_KEY] * 30_000 + [PERSON_KEY], [*range(1, 30_001), 7])
    affinities = table.to_pandas().set_index(["user_key", "key"])
    # A user's total is stored under the user's key.
    assert set(affinities.loc[ROBOT_KEY].index) == {ROBOT_KEY, *range(1, affinity.MAX_AFFINITIES_PER_USER)}
    assert affinities["events"][ROBOT_KEY, ROBOT_KEY] == 30_000
    assert affinities.loc[PERSON_KEY, "events"].to_dict() == {PERSON_KEY: 1, 7: 1}


def test_edge_features_do_not_depend_on_chunk_size(monkeypatch):
    rng = np.random.default_rng(0)
    nodes = np.arange(1, 31)
    table = count_item_affinities(rng.choice([ROBOT_KEY, PERSON_KEY], 40), rng.choice(nodes, 40))
    neighbor_lists = Lookup(nodes, rng.integers(0, 31, (30, 4)))
    features = affinity.UserAffinities.from_arrow(table).join_candidates(
        np.array([PERSON_KEY, 5, ROBOT_KEY]), rng.choice(nodes, (3, 6)), Lookup(nodes, nodes)
    )
    edge_weights = Lookup(nodes, rng.random((30, 4)))

    def compute_edge_features():
        in_edge_features = features.compute_in_edge_features(neighbor_lists, edge_weights)
        out_edge_features = features.compute_out_edge_features(neighbor_lists, edge_weights)
        return np.hstack([in_edge_features, out_edge_features])

    expected = compute_edge_features()
    assert expected.any(0).all()
    monkeypatch.setattr(affinity, "SOURCE_CHUNK_SIZE", 4)
    assert np.array_equal(compute_edge_features(), expected)
