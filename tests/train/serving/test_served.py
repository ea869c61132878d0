"""A `table` model behind MLflow's server code, and the files that it is registered with."""

import json
from contextlib import chdir
from io import StringIO

import pytest
from mlflow.pyfunc import scoring_server

from hopline.schema.keys import hash_id
from hopline.train.tracking.export import publish_model
from hopline.train.tracking.registry import Registry
from tests.support.mlflow_access import load_pyfunc_model
from tests.support.rankers import score_rows
from tests.support.signals import make_config
from tests.support.tables import fit_ranker, make_rows

CODES = ["007", "7", "1.10", "1.1", "NA"]
ROWS = make_rows([[hash_id("table.code", code)] for code in CODES], [[1]] * len(CODES))


@pytest.fixture(scope="module")
def ranker():
    return fit_ranker(ROWS, {"code": 1}, coding={"min_count": 1}, embedding_deviation=1)


@pytest.fixture(scope="module")
def project_directory(ranker, tmp_path_factory):
    """A uv project that was the working directory when `ranker` was registered."""
    directory = tmp_path_factory.mktemp("project")
    for name in ("uv.lock", "pyproject.toml"):
        (directory / name).touch()
    registry = Registry(make_config(directory).mlflow)
    run = registry.client.create_run(registry.get_or_create_experiment())
    with chdir(directory):
        publish_model(registry, ranker, {}, None, run.info.run_id)
    return directory


def test_publish_model_omits_uv_project(project_directory):
    (description_file,) = project_directory.rglob("MLmodel")
    assert not {"uv.lock", "pyproject.toml"} & {file.name for file in description_file.parent.iterdir()}


def test_server_reads_csv_cells_as_text(ranker, project_directory, monkeypatch):
    monkeypatch.setattr(scoring_server, "parse_csv_input", scoring_server.parse_csv_input)  # restored after the test
    model = load_pyfunc_model(make_config(project_directory), "models:/hopline/1")
    body = "code,x0\n" + "".join(f"{code},1\n" for code in CODES)
    response = scoring_server.invocations(body, "text/csv", model, model.metadata.get_input_schema())
    scores = [row["score"] for row in json.loads(response.response)["predictions"]]
    assert scores == pytest.approx(score_rows(ranker, ROWS), abs=1e-6)
    assert len(set(scores)) == len(CODES)
    assert scoring_server.parse_csv_input(StringIO(body))["code"][0] == 7  # for other models
