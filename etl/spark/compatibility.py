"""Check that the user's Spark is one that hopline can run on."""

import os
import re
from pathlib import Path

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark import SparkContext

from hopline.errors import InputError
from hopline.etl.spark.install import list_required_jars

SUPPORTED_SPARK_VERSION = "4.0"
# pyspark opens a Spark Connect session if a variable's value matches its regular expression.
CONNECT_VARIABLES = {
    "SPARK_REMOTE": ".*",
    "SPARK_CONNECT_MODE_ENABLED": ".*",  # pyspark itself sets it when it opens such a session.
    "SPARK_CONNECT_MODE": "1",
    "SPARK_API_MODE": "(?i)connect",
}


def check_spark_version() -> None:
    """Raise `InputError` unless the imported pyspark and the jars in `SPARK_HOME` have the supported version."""
    versions_by_origin = {f"pyspark in {pyspark.__path__[0]}": pyspark.__version__}
    if spark_home := os.environ.get("SPARK_HOME"):
        for jar in Path(spark_home, "jars").glob("spark-core_*-*.jar"):
            versions_by_origin[f"SPARK_HOME ({spark_home})"] = jar.stem.split("-")[2]
    for origin, version in versions_by_origin.items():
        if not version.startswith(f"{SUPPORTED_SPARK_VERSION}."):
            raise InputError(
                f"hopline needs Spark {SUPPORTED_SPARK_VERSION}, but {origin} is Spark {version}; "
                "use the pyspark that is installed with hopline, with SPARK_HOME unset"
            )


def check_classic_mode() -> None:
    """Raise `InputError` if the process has a Spark Connect session, or would open one."""
    for variable, pattern in CONNECT_VARIABLES.items():
        if variable in os.environ and re.fullmatch(pattern, os.environ[variable]):
            raise InputError(
                f"hopline does not support Spark Connect, which the environment variable {variable} selects, because "
                "it needs the driver's SparkContext; run it in a process with a classic Spark session, or with none"
            )


def check_jars(with_s3: bool) -> None:
    """Raise `InputError` unless the JVM, which must be running, can load the classes of the required jars."""
    # pyspark has no public way to load a Java class. The use of `_jvm` relies on the bound pyspark<4.1.
    assert SparkContext._jvm is not None
    class_loader = SparkContext._jvm.Thread.currentThread().getContextClassLoader()
    jar_sets = list_required_jars(with_s3)
    all_coordinates = ",".join(jar_set.coordinates for jar_set in jar_sets)
    for jar_set in jar_sets:
        try:
            for class_name in jar_set.class_names:
                class_loader.loadClass(class_name)
        except Py4JJavaError:
            raise InputError(
                f"Spark cannot find the {jar_set.title} jars; run '{jar_set.install_command}' once, or, with a "
                f"separate Spark installation, pass --packages {all_coordinates}"
            ) from None
