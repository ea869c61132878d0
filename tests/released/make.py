"""Write the fixture of a release: small projects with their lakes, registered models and results.

Run `python tests/released/make.py` at a release that changes the lake format or the model format. It uses only the
public API, so it also runs against an installed release. `test_projects.py` opens the projects.
"""

import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import pandas as pd
from deltalake import write_deltalake

import hopline

# Replaces the project's directory in stored paths. A Delta source's fingerprint does not depend on its directory or on
# its files' modification times, so the source indexes in `_hopline/` stay valid in a copy.
ROOT_PLACEHOLDER = "{project_directory}"
COMMON_SETTINGS = """\
model: {dim: 2, hidden: [4]}
train: {days: 1, epochs: 3, batch_size: 16, min_count: 2, learning_rate: 0.03}
promote: {calibration: [0.1, 10]}
compare: {seeds: 1, workers: 1}
"""
CONFIGS = {
    "search": """\
sources:
  impressions: {path: impressions, features: {position: number, device: category}}
  items: {path: items, features: {brand: category, price: number}}
  tickets: {path: tickets}
  links: {friend: {path: friends, symmetric: true}}
graph:
  top_n: 2
  shared: {same_brand: items.brand}
  relations: {q2i: {window_days: 2}, i2i: {rank_by: cosine}, u2i: {}, companion: {window_days: 40}, friend: {},
    same_brand: {}}
samples: {history: 2, history_days: 2, candidates_per_row: 3}
""",
    "baskets": """\
sources:
  events: {path: impressions, where: label = 1}
graph: {window_days: 2, top_n: 2}
samples: {history: 2, history_days: 2, negatives: 1}
""",
    "table": """\
sources:
  table: {path: rows, features: {item: category, position: number}, split: [2, 1, 1]}
""",
}
# Each is a method of `hopline.Project` with its positional arguments.
COMMANDS = {
    "search": [["daily", 20210604], ["score", 20210604]],
    "baskets": [["samples", 20210603], ["compare", 20210603, ["base", "graph_context graph.top_n=3"]]],
    "table": [["train"], ["promote"], ["score"]],
}
REQUESTS = {
    "search": {
        "user": "1",
        "query": "query 1",
        "candidates": ["1", "4", "9"],
        "position": [0.0, 1.0, 2.0],
        "device": "phone",
        "query_history": ["query 2"],
        "query_age": [60],
        "item_history": ["3"],
        "item_age": [60],
    },
    "table": {"item": "1", "position": 2.0},
}


def generate_sources():
    """Return the rows of every source, by its path. Items 0 to 2 get most of the clicks."""
    rng, request = np.random.default_rng(0), np.arange(120).repeat(3)
    item = rng.integers(0, 6, len(request))
    impressions = pd.DataFrame(
        {
            "time": pd.Timestamp("2021-06-01", tz="UTC") + pd.to_timedelta(request * 48, "min"),
            "user": rng.integers(0, 12, 120)[request],
            "query": [f"query {number}" for number in rng.integers(0, 3, 120)[request]],
            "item": item,
            "position": np.arange(len(request)) % 3,
            "device": rng.choice(["phone", "desktop"], 120)[request],
            "label": (rng.random(len(request)) < np.where(item < 3, 0.9, 0.1)).astype(int),
        }
    )
    order = np.arange(22).repeat(2)  # one a day, which is enough for the window to use stored sums
    tickets = {
        "time": pd.Timestamp("2021-06-04", tz="UTC") - pd.to_timedelta(order, "D"),
        "order": order,
        "buyer": order % 12,
        "passenger": rng.integers(0, 12, len(order)),
    }
    return {
        "impressions": impressions,
        "rows": impressions[["item", "position", "label"]],
        "items": pd.DataFrame({"item": range(6), "brand": list("aabbcc"), "price": np.arange(6) + 0.5}),
        "tickets": pd.DataFrame(tickets),
        "friends": pd.DataFrame({"src": range(6), "dst": range(6, 12)}),
    }


def run_project(name, directory):
    """Write the project's files, run its commands, and store what a later release must reproduce."""
    directory.mkdir()
    (directory / "hopline.yaml").write_text(CONFIGS[name] + COMMON_SETTINGS)
    for path, rows in generate_sources().items():
        if f"path: {path}" in CONFIGS[name]:
            write_deltalake(directory / path, rows)
    project = hopline.Project(directory / "hopline.yaml")
    results = [getattr(project, command)(*arguments) for command, *arguments in COMMANDS[name]]
    expected = {"commands": COMMANDS[name], "results": results}
    if name in REQUESTS:
        expected |= export_registry(project.config.mlflow, directory / "models")
        scores = project.model("champion").predict([REQUESTS[name]]).iloc[0, 0]
        expected |= {"request": REQUESTS[name], "scores": scores}
    (directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def export_registry(settings, output_directory):
    """Download each model version without its copy of hopline's code, and return the tags and the aliases."""
    mlflow.set_tracking_uri(settings.tracking_uri)
    client = mlflow.MlflowClient()
    tags = {}
    for version in client.search_model_versions():
        directory = output_directory / str(version.version)
        mlflow.artifacts.download_artifacts(f"models:/{settings.model}/{version.version}", dst_path=str(directory))
        shutil.rmtree(directory / "code")
        description = (directory / "MLmodel").read_text().replace("code: code", "code: null")
        (directory / "MLmodel").write_text(re.sub(r"(model_code_path|uri): /.*/", r"\1: ", description))
        tags[version.version] = version.tags
    return {"tags": tags, "aliases": client.get_registered_model(settings.model).aliases}


def write_fixture(work_directory):
    for name in CONFIGS:
        run_project(name, work_directory / name)
        for pattern in ("*.json", "MLmodel"):
            for file in (work_directory / name).rglob(pattern):
                file.write_text(file.read_text().replace(str(work_directory / name), ROOT_PLACEHOLDER))

    commit = max((work_directory / "search/lake/samples/_delta_log").glob("*.json")).read_text()
    lake_format = re.search(r'hopline_format\\": (\d+)', commit)[1]
    model_format = json.loads((work_directory / "search/expected.json").read_text())["tags"]["1"]["format"]
    ignored = shutil.ignore_patterns("*mlflow*", "mlruns", "*lock", "training", "*.txt", "*env.yaml", "conda.yaml")
    output_directory = Path(__file__).with_name("projects") / f"lake_{lake_format}_model_{model_format}"
    shutil.copytree(work_directory, output_directory, ignore=ignored)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        write_fixture(Path(temporary_directory))
