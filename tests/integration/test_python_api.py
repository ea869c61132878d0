"""`hopline.Project`, as a notebook uses it."""

from datetime import date, datetime

import pandas as pd
import pytest

import hopline
from hopline.schema.keys import MAX_ID_BYTES
from hopline.train.serving import scorer
from hopline.train.serving.request_parser import parse_requests
from hopline.train.serving.values import MAX_LIST_LENGTH
from tests.support import shop
from tests.support.mlflow_access import load_pyfunc_model
from tests.support.project import ProjectDirectory
from tests.support.shop import DAYS

REQUEST = {"user": "u1", "candidates": ["i1", "i2", 7], "item_history": ["i3"], "item_age": [9]}


@pytest.fixture(scope="module")
def api(spark, tmp_path_factory):
    """Return a `hopline.Project` with one trained model."""
    project = ProjectDirectory(tmp_path_factory.mktemp("a notebook"))
    shop.create_shop_project(project, DAYS[:3])
    api = hopline.Project(project.config_file, {"graph.top_n": 2, "train.epochs": 1})
    assert api.train("2021-06-03", first=date(2021, 6, 2))["rows"] == len(shop.generate_day_log(DAYS[1]))
    return api


@pytest.mark.parametrize(
    "day", [20210603, "20210603", date(2021, 6, 3), datetime(2021, 6, 3, 23), pd.Timestamp("2021-06-03")], ids=repr
)
def test_samples_accepts_a_day_of_any_type(api, day):
    assert api.samples(day) == {"days": [DAYS[2]], "rows": {"samples": 400}, "built": {}, "rejected": {}}


def test_graph_invalid_day_raises(api):
    with pytest.raises(hopline.InputError, match="not a date"):
        api.graph("3 June")


def test_graph_frame_has_top_n_edges_unless_whole(api):
    top_n_graph, whole_graph = api.graph_frame(DAYS[2]), api.graph_frame(DAYS[2], whole=True)
    assert top_n_graph.edges.count() == 2 * shop.ITEMS < whole_graph.edges.count()
    assert {row.name for row in top_n_graph.vertices.collect()} == {f"i{index}" for index in range(shop.ITEMS)}


def test_predict_equals_the_mlflow_model(api):
    requests = [REQUEST, REQUEST | {"user": 2**60 + 1, "candidates": []}, REQUEST | {"user": None}]
    scores = api.model().predict(requests)["scores"].tolist()
    mlflow_model = load_pyfunc_model(api.config, "models:/hopline@challenger")
    assert [len(request_scores) for request_scores in scores] == [3, 0, 3]
    assert scores == mlflow_model.predict(pd.DataFrame(requests, dtype=object))["scores"].tolist()


def test_predict_long_request_bounds_the_padded_batch(api, monkeypatch):
    padded_sizes = []

    def parse_and_record(*arguments):
        rows = parse_requests(*arguments)
        padded_sizes.append(rows["candidate"].size)
        return rows

    monkeypatch.setattr(scorer, "parse_requests", parse_and_record)
    api.model().predict([REQUEST | {"candidates": ["i1"] * 40_000}, *[REQUEST] * 4])
    assert max(padded_sizes) <= MAX_LIST_LENGTH


@pytest.mark.parametrize(
    ("invalid_request", "message"),
    [
        ({"user": "u1", "candidates": []}, "needs item_history, item_age"),
        (REQUEST | {"item_history": ["é" * (MAX_ID_BYTES // 2 + 1)]}, "item_history: an id is longer than 10,000"),
    ],
)
def test_predict_invalid_request_names_the_field(api, invalid_request, message):
    with pytest.raises(hopline.InputError, match=message):
        api.model(1).predict([invalid_request])
