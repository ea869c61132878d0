"""The impression log of a small shop, in one file per day. Clicks depend on the item and on its position."""

import numpy as np
import pandas as pd

from hopline.schema import dates

DAYS = dates.list_days_between(20210601, 20210618)
USERS, ITEMS, CANDIDATES_PER_REQUEST = 150, 30, 6
ITEM_LOGITS = np.random.default_rng(0).normal(0, 0.8, ITEMS)
SETTINGS = {
    "sources": {"impressions": {"path": "logs"}},
    "graph": {"window_days": 2, "top_n": 3},
    "samples": {"history": 4, "history_days": 2, "candidates_per_row": CANDIDATES_PER_REQUEST},
    "features": {"window_days": 0},
    "model": {"dim": 4, "hidden": [16], "trees": False},
    "train": {"days": 2, "epochs": 2, "batch_size": 128, "learning_rate": 0.01},
    "promote": {"margin": 0.03, "calibration": [0.7, 1.4]},
}
# Counters and trees add time to every run, so only the tests of the whole daily path have them.
FULL_SETTINGS = SETTINGS | {"features": {"window_days": 2}, "model": SETTINGS["model"] | {"trees": True}}


def generate_day_log(day, requests=400, seed=0):
    """Return a DataFrame with `CANDIDATES_PER_REQUEST` impressions for each of `requests` requests."""
    rng = np.random.default_rng([day, seed])
    request_indices = np.arange(requests).repeat(CANDIDATES_PER_REQUEST)
    positions = np.tile(np.arange(CANDIDATES_PER_REQUEST), requests)
    items = rng.integers(0, ITEMS, len(request_indices))
    seconds = rng.choice(86_400, requests, replace=False)[request_indices]
    users = rng.integers(0, USERS, requests)[request_indices]
    is_clicked = rng.logistic(size=len(items)) < ITEM_LOGITS[items] - 0.7 * positions + 0.5
    columns = {
        "time": pd.Timestamp(str(day)) + pd.to_timedelta(seconds, "s"),
        "request": [f"{day}-{seed}-{index}" for index in request_indices],
        "user": [f"u{user}" for user in users],
        "item": [f"i{item}" for item in items],
        "position": positions,
        "label": is_clicked.astype(int),
    }
    return pd.DataFrame(columns)


def write_day(project, day, log=None, name=""):
    """Write `log`, by default the generated log of `day`, to `logs/<day><name>.csv`, and return that path."""
    if log is None:
        log = generate_day_log(day)
    return project.write_file(f"logs/{day}{name}.csv", log.to_csv(index=False))


def create_shop_project(project, days, settings=SETTINGS):
    """Write the logs of `days` and the configuration file, and return the configuration."""
    for day in days:
        write_day(project, day)
    return project.configure(**settings)


def get_modification_times(project):
    """Return the modification time of each file of the lake and the registry, except for lock files."""
    paths = (path for name in ("lake", "mlruns") for path in (project.directory / name).rglob("*"))
    files = [path for path in paths if path.is_file() and "lock" not in path.name]
    return {file: file.stat().st_mtime_ns for file in [project.directory / "mlflow.db", *files]}
