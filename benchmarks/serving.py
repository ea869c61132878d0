"""Measure the latency of a request to a registered model, in process and on one core, with `base` as the baseline.

    python benchmarks/serving.py

The models are trained on the demo's logs. Each request has 100 candidates and full histories, and goes through MLflow's
`predict`.
"""

import argparse
import os
import shutil
import time
from pathlib import Path

import hopline.train  # noqa: F401  This import disables MLflow's telemetry, so it must precede MLflow's.

# isort: split
import mlflow
import numpy as np
import pandas as pd
import torch
from common import BENCHMARK_DIRECTORY, open_temporary_directory, run_command

CANDIDATE_COUNT = 100
HISTORY_LENGTH = 20
REQUEST_COUNT = 1000
WARM_UP_REQUEST_COUNT = 100


def generate_requests(log_directory: Path) -> list[pd.DataFrame]:
    """Return one-row requests whose ids are sampled in proportion to their clicks, so every user has affinities."""
    clicks = pd.concat(map(pd.read_csv, (log_directory / "clicks").iterdir()))
    rng = np.random.default_rng(0)

    def sample_ids(column: str, count: int) -> list[str]:
        return rng.choice(clicks[column].to_numpy(), count).tolist()

    def generate_request() -> dict[str, object]:
        request = {"user": sample_ids("user", 1)[0], "query": sample_ids("query", 1)[0], "device": "phone"}
        for node_type in ("query", "item"):
            request[f"{node_type}_history"] = sample_ids(node_type, HISTORY_LENGTH)
            request[f"{node_type}_age"] = np.sort(rng.integers(0, 1_000_000, HISTORY_LENGTH)).tolist()
        return request | {"candidates": sample_ids("item", CANDIDATE_COUNT)}

    return [pd.DataFrame([generate_request()]) for _ in range(WARM_UP_REQUEST_COUNT + REQUEST_COUNT)]


def train_models(directory: Path, presets: list[str]) -> None:
    """Register one version per preset. Training runs in subprocesses, so this process has only a server's state."""
    shutil.copy(BENCHMARK_DIRECTORY.parent / "hopline.yaml", directory)
    for preset in presets:
        settings = [f"--set=model.name={preset}", "--set=train.epochs=1"]
        run_command(directory, "hopline", "train", "--date=20210613", *settings)


def measure_latencies(directory: Path, presets: list[str]) -> dict[str, list[float]]:
    """Return, by preset, the latency in milliseconds of each request after the warm-up."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    mlflow.set_tracking_uri(f"sqlite:///{directory}/demo/mlflow.db")
    models = {
        preset: mlflow.pyfunc.load_model(f"models:/hopline/{version}") for version, preset in enumerate(presets, 1)
    }
    latencies: dict[str, list[float]] = {preset: [] for preset in presets}
    for request in generate_requests(directory / "demo/logs"):
        # The models are interleaved, so that a drift in the machine's speed affects all of them equally.
        for preset, model in models.items():
            start_time = time.perf_counter()
            model.predict(request)
            latencies[preset].append(1000 * (time.perf_counter() - start_time))
    return {preset: values[WARM_UP_REQUEST_COUNT:] for preset, values in latencies.items()}


def main(presets: list[str]) -> None:
    with open_temporary_directory() as directory:
        train_models(directory, presets)
        latencies = measure_latencies(directory, presets)
    base_median = np.median(latencies["base"])
    print(f"{'model':<16}{'median ms':>10}{'p99 ms':>10}{'vs. base':>10}")
    for preset, values in latencies.items():
        median, p99 = np.percentile(values, [50, 99])
        print(f"{preset:<16}{median:>10.2f}{p99:>10.2f}{median / base_median:>9.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["graph_context"], help="the presets to compare with base")
    main(["base", *parser.parse_args().presets])
