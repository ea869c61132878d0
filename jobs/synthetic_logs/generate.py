"""Generate the logs of a demo scenario, and locate its configuration file."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hopline.config.settings import Scenario
from hopline.jobs.synthetic_logs import shop, travel

LOG_WRITERS = {"shop": shop.write_logs, "travel": travel.write_logs}


def write_logs(scenario: Scenario, output_directory: Path, seed: int = 1) -> None:
    """Generate the logs of `scenario`. `output_directory` appears atomically, so an interruption leaves no logs."""
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "logs")
        staging_directory.mkdir()
        LOG_WRITERS[scenario](staging_directory, np.random.default_rng(seed))
        staging_directory.rename(output_directory)


def get_config_file(scenario: Scenario) -> Path:
    return Path(__file__).with_name(f"{scenario}.yaml")
