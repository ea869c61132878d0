import gc
import os
import shutil

import pytest

from hopline.etl.spark.session import start_spark
from hopline.train.tracking import database
from tests.support.project import ProjectDirectory

# Subprocesses inherit these options too.
JVM_OPTIONS = [
    "-XX:TieredStopAtLevel=1",  # Tiny jobs end before the optimizing JIT compiler would pay off.
    "-XX:ReservedCodeCacheSize=512m",
    "-Dspark.sql.codegen.cache.maxEntries=3000",  # Many tests run the same queries.
]
# The workers take whole files in this order, so that neither ends with a long file while the other is idle.
SLOWEST_PATHS = (
    "tests/integration/test_commands.py",
    "tests/integration/test_recovery.py",
    "tests/integration/test_models.py",
    "tests/integration/test_daily.py",
    "tests/train/test_variants.py",
    "tests/integration/",
    "tests/jobs/",
    "tests/released/",
    "tests/etl/",
)

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
gc.set_threshold(100_000)  # By default, collections take a tenth of the process's time.


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in SLOWEST_PATHS])


@pytest.fixture(scope="session", autouse=True)
def reuse_empty_mlflow_database(tmp_path_factory):
    """Run MLflow's schema migrations once per process, and give each new project a copy of the result."""
    template_file, create_database = tmp_path_factory.mktemp("mlflow") / "empty.db", database.create_database

    def copy_template(database_file):
        create_database(template_file)
        database_file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(template_file, database_file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "create_database", copy_template)
        yield


@pytest.fixture(scope="session")
def spark():
    os.environ["SPARK_SUBMIT_OPTS"] = " ".join(JVM_OPTIONS)
    with pytest.MonkeyPatch.context() as patch:  # Subprocesses use Spark's own daemon.
        patch.setenv("SPARK_SUBMIT_OPTS", "-Dspark.python.daemon.module=tests.support.spark_daemon", prepend=" ")
        return start_spark("UTC")


@pytest.fixture
def project(spark, tmp_path):
    return ProjectDirectory(tmp_path)
