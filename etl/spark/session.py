"""Start and configure the Spark session. The user's master, memory and tuning settings override the defaults here."""

import logging
import os
import sys
from contextlib import suppress

from pyspark import SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from hopline.errors import InputError
from hopline.etl.spark import executors
from hopline.etl.spark.compatibility import check_classic_mode, check_jars, check_spark_version
from hopline.etl.spark.install import DELTA_EXTENSION, S3_FILE_SYSTEM, SPARK_HOME, check_java, list_required_jars
from hopline.etl.spark.java import is_under_spark_submit
from hopline.etl.spark.launcher import launch_jvm, launch_session
from hopline.spark import is_local
from hopline.storage.filesystem import S3_ENDPOINT_VARIABLE, S3_VARIABLES

EXTENSIONS_KEY = "spark.sql.extensions"
CATALOG_KEY = "spark.sql.catalog.spark_catalog"
DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"

# Results depend on these settings, so they override the user's.
REQUIRED_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",
}
TUNING_SETTINGS = {
    # With any other limit, Spark measures the size of every list that it sends to Python.
    "spark.sql.execution.arrow.maxBytesPerBatch": "2147483647",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.icu.caseMappings.enabled": "false",  # Loading ICU takes seconds.
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "2048",
}


def start_spark(timezone: str, with_s3: bool = False) -> SparkSession:
    """Return the active session or a new one, configured for hopline and, if `with_s3` is set, for S3 access."""
    check_spark_version()
    check_classic_mode()
    spark = _find_session() or _create_session(with_s3)
    check_jars(with_s3)
    _check_delta_extension(spark)
    context = spark.sparkContext
    # Arrow's default allocator would bypass the malloc settings that `configure_malloc` applies in each task.
    context.environment.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    user_conf = context.getConf()
    tuning = get_local_tuning(context.defaultParallelism) if is_local(spark) else TUNING_SETTINGS
    defaults = {key: value for key, value in tuning.items() if not user_conf.contains(key)}
    for key, value in (defaults | REQUIRED_SETTINGS | {"spark.sql.session.timeZone": timezone}).items():
        spark.conf.set(key, value)
    if with_s3:
        _configure_s3(context)
    if not is_local(spark):
        jars = [jar for jar_set in list_required_jars(with_s3) for jar in jar_set.find_jars(SPARK_HOME / "jars")]
        executors.distribute_dependencies(context, jars, with_s3)
    return spark


def get_local_tuning(core_count: int) -> dict[str, str]:
    """Return the tuning settings for a local master, which uses two shuffle partitions per core."""
    partition_count_keys = ("spark.sql.shuffle.partitions", "spark.databricks.delta.snapshotPartitions")
    return TUNING_SETTINGS | dict.fromkeys(partition_count_keys, str(2 * core_count))


def _find_session() -> SparkSession | None:
    """Return the process's session, even if another thread created it."""
    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    return None


def _create_session(with_s3: bool) -> SparkSession:
    if not is_under_spark_submit():
        check_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    launch_jvm()
    check_jars(with_s3)  # A session would log a stack trace for a missing extension.
    # These loggers repeat each exception as JSON.
    for logger_name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(logger_name).disabled = True
    # The settings from `spark-submit --conf` and spark-defaults.conf are system properties of the JVM.
    user_extensions = (SparkContext.getSystemProperty(EXTENSIONS_KEY) or "").replace(",", " ").split()
    return launch_session(
        SparkSession.builder.appName("hopline")
        .config("spark.python.sql.dataFrameDebugging.enabled", "false")
        .config(EXTENSIONS_KEY, ",".join(dict.fromkeys([*user_extensions, DELTA_EXTENSION])))
        .config(CATALOG_KEY, SparkContext.getSystemProperty(CATALOG_KEY) or DELTA_CATALOG)
    )


def _configure_s3(context: SparkContext) -> None:
    """Pass the S3 environment variables to the Python workers and to Hadoop, unless the user has configured them.

    Spark itself forwards only the access keys, and only to its JVMs.
    """
    for variable in os.environ.keys() & S3_VARIABLES:
        context.environment.setdefault(variable, os.environ[variable])
    defaults = {"fs.s3.impl": S3_FILE_SYSTEM}
    if S3_ENDPOINT_VARIABLE in os.environ:
        defaults |= {"fs.s3a.endpoint": os.environ[S3_ENDPOINT_VARIABLE], "fs.s3a.path.style.access": "true"}
    if "AWS_REGION" in os.environ:
        defaults["fs.s3a.endpoint.region"] = os.environ["AWS_REGION"]
    # pyspark has no public accessor for the Hadoop configuration. The use of `_jsc` relies on the bound pyspark<4.1.
    assert context._jsc is not None
    hadoop_conf = context._jsc.hadoopConfiguration()
    for key, value in defaults.items():
        if set(hadoop_conf.getPropertySources(key) or ()) <= {"core-default.xml"}:
            hadoop_conf.set(key, value)


def _check_delta_extension(spark: SparkSession) -> None:
    # A session loads the extensions of its context, whatever its own configuration says.
    extensions = spark.sparkContext.getConf().get(EXTENSIONS_KEY, "")
    if DELTA_EXTENSION not in extensions:
        raise InputError(
            "the running Spark session does not have the Delta extension; start it with "
            f"{EXTENSIONS_KEY}={extensions and extensions + ','}{DELTA_EXTENSION} and {CATALOG_KEY}={DELTA_CATALOG}"
        )
