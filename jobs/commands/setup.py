"""`hopline setup` and `hopline pack`: prepare this environment's Spark, and the libraries for a cluster's executors."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from hopline.etl.spark.executors import archive_dependencies
from hopline.etl.spark.install import SPARK_HOME, archive_classes, install_spark_dependencies
from hopline.jobs.synthetic_logs.common import LAST_DAY
from hopline.jobs.synthetic_logs.generate import get_config_file
from hopline.results import CommandResult

SAMPLES_SCRIPT = Path(__file__).parents[1] / "build_samples.py"


@dataclass(frozen=True)
class SetupResult(CommandResult):
    spark_home: str


@dataclass(frozen=True)
class PackResult(CommandResult):
    archives: dict[str, int]  # the size of each file, in bytes


def run_setup(s3: bool) -> SetupResult:
    """Install the jars, and run a small job whose loaded classes are archived so that later jobs start sooner."""
    install_spark_dependencies(s3)
    with TemporaryDirectory(prefix="hopline-") as temporary_directory:
        config_file = shutil.copy(get_config_file("shop"), temporary_directory)
        archive_classes(str(SAMPLES_SCRIPT), "--config", str(config_file), "--date", str(LAST_DAY))
    return SetupResult(str(SPARK_HOME))


def run_pack(scoring: bool) -> PackResult:
    files = map(archive_dependencies, ["etl", "scoring"] if scoring else ["etl"])
    return PackResult({str(file): file.stat().st_size for file in files})
