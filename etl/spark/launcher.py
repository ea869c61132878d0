"""Start a JVM and a Spark session whose temporary files are in the job directory."""

import os
import signal
from threading import current_thread, main_thread

from pyspark import SparkContext
from pyspark.sql import SparkSession

from hopline.etl.spark.java import is_under_spark_submit
from hopline.spark import is_local
from hopline.storage.temporary_files import get_job_directory

JAVA_OPTIONS_VARIABLE = "SPARK_SUBMIT_OPTS"
JAVA_TMPDIR = "java.io.tmpdir"  # the default of spark.local.dir


def launch_jvm() -> None:
    """Start the JVM unless it is running. The user's `spark.local.dir` and `java.io.tmpdir` take precedence."""
    job_directory = str(get_job_directory())
    user_options = os.environ.get(JAVA_OPTIONS_VARIABLE, "")
    os.environ[JAVA_OPTIONS_VARIABLE] = f'"-D{JAVA_TMPDIR}={job_directory}" {user_options}'
    try:
        temporary_directory = SparkContext.getSystemProperty(JAVA_TMPDIR)  # The first such call starts the JVM.
    finally:
        os.environ[JAVA_OPTIONS_VARIABLE] = user_options
    if is_under_spark_submit() and temporary_directory == "/tmp":
        SparkContext.setSystemProperty(JAVA_TMPDIR, job_directory)


def launch_session(builder: SparkSession.Builder) -> SparkSession:
    """Call `builder.getOrCreate`, and keep the process's SIGINT handler."""
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        spark = builder.getOrCreate()
    finally:
        # pyspark replaces the handler, even if it is the command's own.
        if sigint_handler not in (signal.default_int_handler, None) and current_thread() is main_thread():
            signal.signal(signal.SIGINT, sigint_handler)
    if is_local(spark):
        spark.sparkContext.environment.setdefault("TMPDIR", str(get_job_directory()))
    return spark
