"""Install jars and default settings into this environment's pyspark, so that `spark-submit` needs no flags."""

import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions, version
from pathlib import Path
from subprocess import PIPE, STDOUT
from tempfile import TemporaryDirectory

import pyspark

from hopline.errors import InputError
from hopline.etl.spark.java import get_java_error
from hopline.storage.filesystem import open_atomic_writer

log = logging.getLogger(__name__)

DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
S3_FILE_SYSTEM = "org.apache.hadoop.fs.s3a.S3AFileSystem"
HADOOP_VERSION = "3.4.1"
CLASS_ARCHIVE_NAME = "classes.jsa"  # the JVM's class data sharing archive, in SPARK_HOME/conf

# Under spark-submit the JVM starts before any Python code runs, so these settings can only come from files.
CONF_FILE_TEMPLATES = {
    "spark-defaults.conf": """\
spark.driver.memory 4g
# A source with many columns generates methods so long that the JVM would otherwise only interpret them.
spark.driver.extraJavaOptions -XX:+UseParallelGC -XX:MetaspaceSize=256m -XX:-DontCompileHugeMethods
# A class data sharing archive saves seconds per job. It requires that jars precede directories on the class path.
spark.driver.defaultJavaOptions "-XX:SharedArchiveFile={home}/conf/{archive}" -Xlog:cds*=off
spark.driver.extraClassPath {home}/jars/*
spark.ui.enabled false
spark.ui.showConsoleProgress false
""",
    "log4j2.properties": """\
# The cause of a failed job reaches Python as an exception. Set the level to warn or info to see Spark's log.
rootLogger.level = fatal
logger.gateway.name = org.apache.spark.api.python.PythonGatewayServer
logger.gateway.level = fatal
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{{HH:mm:ss.SSS}} %p %c{{1}}: %m%n%ex
""",
}


def _find_spark_home() -> Path:
    """Return the directory of the installed pyspark package, or else that of the imported module.

    The two differ under `spark-submit`, which imports pyspark from a zip archive.
    """
    installed = next(iter(distributions(name="pyspark")), None)
    return Path(str(installed.locate_file("pyspark")) if installed else pyspark.__path__[0])


SPARK_HOME = _find_spark_home()


@dataclass(frozen=True)
class JarSet:
    """Maven packages that are installed together."""

    title: str
    coordinates: str  # comma-separated, as `spark-submit --packages` takes them
    # The required jars among the packages and their dependencies: a glob pattern for the name, and one for the version.
    versions_by_name: dict[str, str]
    class_names: tuple[str, ...]  # loaded to check that the jars are on the class path
    install_command: str

    def find_jars(self, directory: Path) -> list[Path]:
        """Return the jars in `directory`, of any version."""
        return [jar for name in self.versions_by_name for jar in directory.glob(f"{name}-[0-9]*.jar")]

    def is_installed(self, directory: Path) -> bool:
        return all(any(directory.glob(pattern)) for pattern in self._list_required_patterns())

    def delete_other_versions(self, directory: Path) -> None:
        for jar in self.find_jars(directory):
            if not any(map(jar.match, self._list_required_patterns())):
                jar.unlink()

    def _list_required_patterns(self) -> list[str]:
        return [f"{name}-{version}.jar" for name, version in self.versions_by_name.items()]


def list_required_jars(with_s3: bool) -> list[JarSet]:
    """Return the jars that Spark needs. The versions of Delta and GraphFrames match their Python packages."""
    # The versions are not read at import time, because executors do not have these two Python packages.
    delta_version, graphframes_version = version("delta-spark"), version("graphframes-py")
    delta = f"io.delta:delta-spark_4.0_2.13:{delta_version}"
    graphframes = f"io.graphframes:graphframes-spark4_2.13:{graphframes_version}"
    lake_jars = JarSet(
        title="Delta or GraphFrames",
        coordinates=f"{delta},{graphframes}",
        versions_by_name={
            "io.delta_delta-spark_*": delta_version,
            "io.delta_delta-storage": delta_version,
            "io.graphframes_graphframes-spark*": graphframes_version,
            "io.graphframes_graphframes-graphx-spark*": graphframes_version,
        },
        class_names=(DELTA_EXTENSION, "org.graphframes.GraphFramePythonAPI"),
        install_command="hopline setup",
    )
    s3_jars = JarSet(
        title="S3",
        coordinates=f"org.apache.hadoop:hadoop-aws:{HADOOP_VERSION}",
        versions_by_name={"org.apache.hadoop_hadoop-aws": HADOOP_VERSION, "software.amazon.awssdk_bundle": "*"},
        class_names=(S3_FILE_SYSTEM,),
        install_command="hopline setup --s3",
    )
    return [lake_jars, s3_jars] if with_s3 else [lake_jars]


def check_java() -> None:
    if error_message := get_java_error():
        raise InputError(error_message)


def install_spark_dependencies(with_s3: bool) -> None:
    """Install the jars into `SPARK_HOME`, in place of other versions, and the configuration files that are missing."""
    check_java()
    jar_directory = SPARK_HOME / "jars"
    for jar_set in list_required_jars(with_s3):
        if not jar_set.is_installed(jar_directory):
            _download_jars(jar_set)
        jar_set.delete_other_versions(jar_directory)
    conf_directory = SPARK_HOME / "conf"
    conf_directory.mkdir(exist_ok=True)
    for file_name, template in CONF_FILE_TEMPLATES.items():
        if not (conf_directory / file_name).exists():
            (conf_directory / file_name).write_text(template.format(home=SPARK_HOME, archive=CLASS_ARCHIVE_NAME))


def archive_classes(*script_arguments: str) -> None:
    """Run a script under `spark-submit`, and save the classes that it loads in the class data sharing archive."""
    archive_file = SPARK_HOME / "conf" / CLASS_ARCHIVE_NAME
    archive_file.unlink(missing_ok=True)
    archive_setting = f'spark.driver.defaultJavaOptions="-XX:ArchiveClassesAtExit={archive_file}"'
    process = _run_spark_submit("--conf", archive_setting, *script_arguments)
    if not archive_file.exists():
        log.warning(
            "Java did not write the class archive %s, so jobs will start slightly slower:\n%s",
            archive_file,
            process.stdout[-500:],
        )


def _run_spark_submit(*arguments: str, **extra_environment: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"SPARK_HOME": str(SPARK_HOME), "PYSPARK_PYTHON": sys.executable} | extra_environment
    # The master is explicit because spark-defaults.conf may name a cluster.
    command = [f"{SPARK_HOME}/bin/spark-submit", "--master", "local[*]", *arguments]
    return subprocess.run(command, env=environment, stdout=PIPE, stderr=STDOUT, text=True, check=False)


def _download_jars(jar_set: JarSet) -> None:
    """Resolve `jar_set` by submitting an empty script with `--packages`, and copy its jars into `SPARK_HOME`."""
    with TemporaryDirectory(prefix="hopline-") as ivy_directory:
        empty_script = Path(ivy_directory, "empty.py")
        empty_script.touch()
        # An empty home directory keeps the resolver out of ~/.m2, where a POM without its jar makes it fail.
        java_options = f"{os.environ.get('SPARK_SUBMIT_OPTS', '')} -Duser.home={ivy_directory}"
        arguments = ["--packages", jar_set.coordinates, "--conf", f"spark.jars.ivy={ivy_directory}", str(empty_script)]
        process = _run_spark_submit(*arguments, SPARK_SUBMIT_OPTS=java_options)
        if process.returncode:
            raise InputError(
                f"Spark could not fetch {jar_set.coordinates}; check the network, or name a Maven mirror in "
                f"DEFAULT_ARTIFACT_REPOSITORY. The output of spark-submit ended with:\n{process.stdout[-1500:]}"
            )
        for jar in jar_set.find_jars(Path(ivy_directory, "jars")):
            with jar.open("rb") as source, open_atomic_writer(str(SPARK_HOME / "jars" / jar.name)) as target:
                shutil.copyfileobj(source, target)
