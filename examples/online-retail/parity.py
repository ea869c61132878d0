"""Print, for each preset, the largest difference between served scores and those of `hopline score` over one day.

The requests' histories come from the invoice files and not from the lake, as they would in an online system.
"""

import sys
from pathlib import Path

import hopline.train  # noqa: F401  This import disables MLflow's telemetry, so it must precede MLflow's.

# isort: split
import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pandas.api.typing import DataFrameGroupBy

from hopline import Project
from hopline.config.model import PRESETS

TRAINING_DAY = 20111130
SCORING_DAY = 20111201
TOLERANCE = 1e-5
SETTINGS = ["train.days=7", "train.valid_days=1", "train.epochs=1", "mlflow.model=parity"]
SETTINGS_BY_PRESET = {"wide_deep_gr": ["graph.relations={i2i: {}, u2i: {}, i2u: {}}"]}


def read_purchases(data_directory: Path) -> DataFrameGroupBy:
    """Return the purchases by customer."""
    lines = pd.concat(pd.read_csv(file, dtype=str) for file in data_directory.iterdir())
    lines = lines[lines["Quantity"].astype(int) > 0].assign(time=lambda rows: pd.to_datetime(rows["InvoiceDate"]))
    return lines.groupby("CustomerID")


def read_scoring_day(table: str, columns: list[str]) -> pd.DataFrame:
    files = DeltaTable(f"lake/{table}").file_uris(file_pruning_predicate=[("date", "=", str(SCORING_DAY))])
    return pq.read_table(files, columns=columns, partitioning=None).to_pandas()


def build_requests(version: int, purchases: DataFrameGroupBy) -> tuple[pd.DataFrame, list[float]]:
    """Return the requests that `hopline score` scored with `version`, and their candidates' scores in order."""
    samples = read_scoring_day("samples", ["request", "time"])
    request_times = samples.groupby("request")["time"].first().dt.tz_localize(None)
    scores = read_scoring_day("scores", ["request", "user", "candidate", "score", "model", "model_version"])
    scores = scores[(scores["model"] == "parity") & (scores["model_version"] == version)]
    requests, batch_scores = [], []
    for (request_id, user), rows in scores.groupby(["request", "user"]):
        request_time = request_times[request_id]
        user_purchases = purchases.get_group(user)
        history = user_purchases[user_purchases["time"] < request_time]
        request = {
            "user": user,
            "request_time": request_time,
            "candidates": list(rows["candidate"]),
            "item_history": list(history["StockCode"]),
            "item_age": list((request_time - history["time"]).dt.total_seconds()),
        }
        requests.append(request)
        batch_scores.extend(rows["score"])
    return pd.DataFrame(requests), batch_scores


def compute_score_differences(preset: str, purchases: DataFrameGroupBy) -> np.ndarray:
    """Train `preset`, and return the absolute difference between each candidate's served score and batch score."""
    project = Project(settings=[*SETTINGS, f"model.name={preset}", *SETTINGS_BY_PRESET.get(preset, [])])
    version = project.train(TRAINING_DAY)["version"]
    project.samples(SCORING_DAY)
    project.score(SCORING_DAY, model=version)
    requests, batch_scores = build_requests(version, purchases)
    served_scores = mlflow.pyfunc.load_model(f"models:/parity/{version}").predict(requests)["scores"]
    return np.abs(np.concatenate(served_scores.tolist()) - batch_scores)


def main(presets: list[str]) -> int:
    """Return the exit code, which is 1 if any difference exceeds `TOLERANCE`."""
    config = Project().config
    mlflow.set_tracking_uri(config.mlflow.tracking_uri)
    purchases = read_purchases(Path("data"))
    max_differences = []
    for preset in presets:
        differences = compute_score_differences(preset, purchases)
        print(f"{preset:<16}{len(differences):>8,} candidates{differences.max():>10.1e}", flush=True)
        max_differences.append(differences.max())
    return 1 if max(max_differences) > TOLERANCE else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(PRESETS)))
