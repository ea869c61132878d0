"""`hopline demo`: the whole pipeline on generated logs, under demo/ in the working directory."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hopline.config.loader import load_config
from hopline.config.settings import Scenario
from hopline.jobs.commands.build import BuildResult, run_graph
from hopline.jobs.commands.compare import run_compare
from hopline.jobs.commands.score import ScoreResult, run_score
from hopline.jobs.commands.train import run_train
from hopline.jobs.synthetic_logs.common import LAST_DAY
from hopline.jobs.synthetic_logs.generate import get_config_file
from hopline.results import CommandResult
from hopline.schema.dates import add_days
from hopline.train.comparison.summary import CompareResult
from hopline.train.tracking.challenger import TrainResult

SHOP_PRESETS = ("base", "graph_context")
VALID_DAY = add_days(LAST_DAY, -1)


@dataclass(frozen=True)
class ShopDemoResult(CommandResult):
    test_day: int
    models: dict[str, ScoreResult]  # by preset
    tracking_uri: str


@dataclass(frozen=True)
class TravelDemoResult(CommandResult):
    comparison: CompareResult
    graph: BuildResult
    challenger: TrainResult
    config: str
    tracking_uri: str


def run_demo(scenario: Scenario, overrides: Sequence[str]) -> ShopDemoResult | TravelDemoResult:
    return _run_travel_demo(overrides) if scenario == "travel" else _run_shop_demo(overrides)


def _run_shop_demo(overrides: Sequence[str]) -> ShopDemoResult:
    """Train and score a model with the graph and one without. The user's own hopline.yaml is not read."""
    scores = {}
    for preset in SHOP_PRESETS:
        config = load_config(get_config_file("shop"), [*overrides, f"model.name={preset}"], Path.cwd())
        scores[preset] = run_score(config, LAST_DAY, model=run_train(config, VALID_DAY).version)
    return ShopDemoResult(LAST_DAY, scores, config.mlflow.tracking_uri, generated_data=True)


def _run_travel_demo(overrides: Sequence[str]) -> TravelDemoResult:
    """Compare the travel models. The configuration stays beside the logs, for other commands to use."""
    config_file = Path.cwd() / "demo" / "travel" / "hopline.yaml"
    if not config_file.exists():
        config_file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(get_config_file("travel"), config_file)
    config = load_config(config_file, ["compare.seeds=1", *overrides])
    return TravelDemoResult(
        run_compare(config, VALID_DAY),
        run_graph(config, LAST_DAY),
        run_train(config, VALID_DAY),
        str(config_file),
        config.mlflow.tracking_uri,
        generated_data=True,
    )
