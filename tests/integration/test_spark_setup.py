"""The Spark installation before and after `hopline setup`, and the user's own Spark settings."""

import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

from hopline.etl.spark.install import CLASS_ARCHIVE_NAME, DELTA_EXTENSION, SPARK_HOME

# The second call is on a thread that has no active session.
SESSION_SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from hopline.etl.spark.session import start_spark

spark = start_spark("UTC")
assert ThreadPoolExecutor().submit(start_spark, "UTC").result() is spark
print(spark.conf.get("spark.sql.extensions"), spark.conf.get("spark.sql.catalog.spark_catalog"))
"""


def test_spark_loads_classes_from_the_shared_archive():
    if CLASS_ARCHIVE_NAME not in (Path(pyspark.__file__).parent / "conf/spark-defaults.conf").read_text():
        pytest.skip("spark-defaults.conf was not written by 'hopline setup'")
    command = [Path(sys.executable).with_name("spark-submit"), "--driver-java-options=-Xlog:class+load", "--version"]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable}
    class_log = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert "org.apache.spark.deploy.SparkSubmit source: shared objects file" in class_log


def test_command_before_setup_prints_no_stack_trace(project, tmp_path):
    spark_home = tmp_path / "spark"
    (spark_home / "jars").mkdir(parents=True)
    for path in (SPARK_HOME / "bin", SPARK_HOME / "python", *SPARK_HOME.glob("jars/*")):
        if not path.name.startswith(("io.delta_", "io.graphframes_")):
            (spark_home / path.relative_to(SPARK_HOME)).symlink_to(path)
    project.write_file("events.csv", "time,user,item\n2021-06-01,a,b\n")
    project.configure(sources={"events": {"path": "events.csv"}})
    command = [Path(sys.executable).with_name("hopline"), "graph", "--date=20210602"]
    environment = os.environ | {"SPARK_HOME": str(spark_home)}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert "run 'hopline setup' once" in process.stderr.splitlines()[-1]
    assert "Exception" not in process.stdout + process.stderr


def test_new_session_keeps_the_users_extensions_and_catalog():
    options = "--conf spark.sql.extensions=shop.Extension --conf spark.sql.catalog.spark_catalog=shop.Catalog"
    environment = os.environ | {"PYSPARK_SUBMIT_ARGS": f"{options} pyspark-shell"}
    output = subprocess.check_output([sys.executable, "-c", SESSION_SCRIPT], env=environment, text=True)
    assert output.split() == [f"shop.Extension,{DELTA_EXTENSION}", "shop.Catalog"]
