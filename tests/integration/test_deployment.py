"""The champion behind `mlflow models serve`, and the commands under MLflow Projects and Airflow."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
import requests
import yaml

from hopline.train.tracking.registry import Registry
from tests.support import shop
from tests.support.mlflow_access import load_pyfunc_model
from tests.support.ports import HOST, find_free_port
from tests.support.project import ProjectDirectory
from tests.support.shop import DAYS

BIN_DIRECTORY = Path(sys.executable).parent
REPOSITORY_ROOT = Path(__file__).parents[2]
AIRFLOW_REQUIREMENT = "apache-airflow==3.4.1"
CHAMPION_URI = "models:/hopline@champion"
SERVER_START_TIMEOUT_SECONDS = 600
COMMANDS_WITHOUT_ENTRY_POINT = {"setup", "init", "schema", "pack", "demo", "neighbors"}
REQUEST = {
    "user": "u1",
    "candidates": ["i1", "i2", "7"],
    "position": [0, 1, 2],
    "item_history": ["i3"],
    "item_age": [9],
}


def deploy_champion(project):
    """Write five days of logs, and promote a champion on the fourth."""
    shop.create_shop_project(project, DAYS[:5])
    sources = {"impressions": {"path": "logs", "features": {"position": "number"}}}
    api = project.open(**shop.FULL_SETTINGS | {"sources": sources})
    assert api.daily(DAYS[3])["champion"]
    variables = {
        "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_TRACKING_URI": api.config.mlflow.tracking_uri,
    }
    return SimpleNamespace(
        project=project,
        config=api.config,
        expected_scores=load_pyfunc_model(api.config, CHAMPION_URI).predict(pd.DataFrame([REQUEST]))["scores"][0],
        environment=os.environ | variables,
    )


@pytest.fixture(scope="module")
def deployment(spark, tmp_path_factory):
    return deploy_champion(ProjectDirectory(tmp_path_factory.mktemp("a deployment")))


@contextmanager
def serve_champion(deployment, environment_manager, **variables):
    """Start `mlflow models serve`, and yield a function that posts a JSON body to it."""
    port = find_free_port()
    url, log_file = f"http://{HOST}:{port}", deployment.project.directory / "server.log"
    with log_file.open("w") as log:
        server = subprocess.Popen(
            ["mlflow", "models", "serve", "-m", CHAMPION_URI, f"--env-manager={environment_manager}", f"-p{port}"],
            cwd=deployment.project.directory,
            env=deployment.environment | variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + SERVER_START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            assert server.poll() is None, log_file.read_text()
            with suppress(requests.ConnectionError):
                requests.get(f"{url}/ping", timeout=60)
                break
            time.sleep(0.2)
        yield lambda body: requests.post(f"{url}/invocations", json=body, timeout=60)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture(scope="module")
def post_request(deployment):
    with serve_champion(deployment, "local") as post_request:
        yield post_request


@pytest.mark.parametrize("body_key", ["dataframe_records", "inputs"])
@pytest.mark.parametrize(
    "change", [{}, {"candidates": [" i1", "i2", 7], "item_age": [9.0], "extra": 1}], ids=["clean", "raw"]
)
def test_server_returns_the_models_scores(deployment, post_request, body_key, change):
    response = post_request({body_key: [REQUEST | change, REQUEST | {"candidates": [], "position": []}]})
    assert response.status_code == 200, response.text
    prediction, empty_prediction = response.json()["predictions"]
    assert prediction["scores"] == pytest.approx(deployment.expected_scores, abs=1e-6)
    assert empty_prediction["scores"] == []


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("candidates", "i1", "column candidates"),
        ("candidates", None, "candidates: give a list"),
        ("candidates", ["i1", None, "i2"], "candidates: an id is blank"),
        ("candidates", ["i1", ["i2"], "i3"], "candidates: ['i2'] is not a single value"),
        ("candidates", ["i1", "i2", 1e20], "candidates: 1e+20 has lost digits"),
        ("candidates", ["i"] * 100_001, "candidates: a request has 100,001"),
        ("user", {"id": 1}, "user: {'id': 1} is not a single value"),
        ("user", ..., "missing inputs ['user']"),  # An ellipsis removes the field.
        ("item_age", ["soon"], "item_age: 'soon' is not a number"),
        ("item_age", [-1], "item_age: an age is negative"),
        ("item_age", [None], "item_age: an age is negative or missing"),
        ("item_age", [], "item_age has 0 ages"),
        ("position", [1, 2], "position has 2 values for 3 candidates"),
        ("position", [1, 2, "top"], "position: 'top' is not a number"),
    ],
    ids=lambda parameter: str(parameter)[:20],
)
def test_server_bad_request_gets_400_naming_the_field(post_request, field, value, message):
    request = REQUEST | {field: value}
    if value is ...:
        del request[field]
    response = post_request({"dataframe_records": [request]})
    assert response.status_code == 400
    assert message in response.json()["message"]


def test_mlproject_has_an_entry_point_per_stage():
    help_text = subprocess.check_output([BIN_DIRECTORY / "hopline", "--help"], text=True)
    commands = set(re.findall(r"^ {2,4}([a-z]+)(?: {2,}|$)", help_text, re.MULTILINE))
    entry_points = yaml.safe_load((REPOSITORY_ROOT / "mlflow/MLproject").read_text())["entry_points"]
    assert entry_points.keys() == commands - COMMANDS_WITHOUT_ENTRY_POINT


def test_mlproject_runs_promote(deployment):
    command = ["mlflow", "run", REPOSITORY_ROOT / "mlflow", "--env-manager=local", "-e", "promote"]
    command += [f"-Pdate={DAYS[3]}", f"-Pconfig={deployment.project.config_file}"]
    process = subprocess.run(
        command,
        cwd=deployment.project.directory,
        env=deployment.environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "is promoted" in process.stdout, process.stderr


@pytest.mark.environment
def test_server_needs_only_the_models_requirements(deployment, tmp_path):
    variables = {"MLFLOW_ENV_ROOT": str(tmp_path), "JAVA_HOME": str(tmp_path / "none")}
    with serve_champion(deployment, "uv", **variables) as post_request:
        scores = post_request({"dataframe_records": [REQUEST]}).json()["predictions"][0]["scores"]
    assert scores == pytest.approx(deployment.expected_scores, abs=1e-6)
    installed_packages = {path.name.partition("-")[0] for path in tmp_path.glob("**/site-packages/*.dist-info")}
    assert "torch" in installed_packages
    assert not installed_packages & {"pyspark", "py4j", "hopline", "petastorm"}


@pytest.mark.environment
def test_airflow_dag_runs_daily(spark, tmp_path):
    deployment = deploy_champion(ProjectDirectory(tmp_path / "a deployment"))  # The DAG moves the champion alias.
    uv, environment_directory = BIN_DIRECTORY / "uv", tmp_path / "environment"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, environment_directory], check=True)
    python = environment_directory / "bin/python"
    subprocess.run([uv, "pip", "install", "--quiet", "--python", python, AIRFLOW_REQUIREMENT], check=True)
    variables = {
        "AIRFLOW_HOME": str(tmp_path / "home"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(REPOSITORY_ROOT / "examples/airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_VAR_HOPLINE_BIN": str(BIN_DIRECTORY),
        "AIRFLOW_VAR_HOPLINE_TIMEZONE": "America/Los_Angeles",
        "AIRFLOW_VAR_HOPLINE_CONFIG": str(deployment.project.config_file),
    }

    def run_airflow(*arguments):
        command = [environment_directory / "bin/airflow", *arguments]
        process = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=600, check=False
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    run_airflow("db", "migrate")
    run_airflow("dags", "test", "hopline_daily", "2021-06-06T04:00:00-07:00")
    next_run = datetime.fromisoformat(run_airflow("dags", "next-execution", "hopline_daily").splitlines()[-1])
    assert next_run.astimezone(ZoneInfo("America/Los_Angeles")).hour == 4
    output = run_airflow("dags", "list-runs", "hopline_daily", "--output", "json")
    assert [run["state"] for run in json.loads(output.splitlines()[-1])] == ["success"]
    assert Registry(deployment.config.mlflow).get_version_by_alias("champion").graph_date == DAYS[5]
