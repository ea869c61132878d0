"""Real servers on the loopback interface. Each has its own process group, which is killed when the tests end."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import requests

from hopline.etl.spark.install import SPARK_HOME, list_required_jars
from tests.support.ports import HOST, find_free_port

BIN_DIRECTORY = Path(sys.executable).parent
BUCKET = "shop"
ACCESS_KEY, SECRET_KEY = "tester", "a-secret-for-tests"
START_TIMEOUT_SECONDS = 180


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def find_executable(name, remedy, *extra_directories):
    search_path = os.pathsep.join([os.environ["PATH"], *map(str, extra_directories)])
    return shutil.which(name, path=search_path) or pytest.fail(f"{name} is not on the PATH; {remedy}", pytrace=False)


class Services(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        # The servers inherit neither the credentials nor the Python packages of the test process.
        self._base_environment = {
            name: os.environ[name] for name in ("PATH", "HOME", "JAVA_HOME") if name in os.environ
        }

    def start_object_store(self):
        """Start SeaweedFS, and return the environment variables that an S3 client needs to reach it."""
        weed = find_executable("weed", "install SeaweedFS from conda-forge")
        identity = {
            "name": "tester",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        identities_file = self.directory / "identities.json"
        identities_file.write_text(json.dumps({"identities": [identity]}))
        data_directory = self.directory / "store"
        data_directory.mkdir()
        ports = {
            f"{component}.port{suffix}": find_free_port()
            for component in ("master", "volume", "filer", "s3")
            for suffix in ("", ".grpc")
        }
        command = [weed, "server", f"-dir={data_directory}", f"-ip={HOST}", f"-ip.bind={HOST}"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"]
        command += ["-s3", f"-s3.config={identities_file}", "-s3.port.iceberg=0"]
        command += [f"-{option}={port}" for option, port in ports.items()]
        endpoint = f"http://{HOST}:{ports['s3.port']}"
        self._start_server(
            "store", command, lambda log: requests.get(f"{endpoint}/healthz", timeout=30).ok, cwd=data_directory
        )
        return {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start_database(self):
        """Start PostgreSQL, and return its SQLAlchemy URI."""
        directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        initdb = find_executable("initdb", "install PostgreSQL", *directories)
        postgres = find_executable("postgres", "install PostgreSQL", *directories)
        data_directory = self.enter_context(TemporaryDirectory(prefix="hopline-postgres-"))
        options = {"cwd": data_directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            options["user"] = "nobody"
            shutil.chown(data_directory, "nobody")
        subprocess.run(
            [initdb, "-D", data_directory, "-U", "mlflow", "-A", "trust"], check=True, capture_output=True, **options
        )
        port = find_free_port()
        command = [postgres, "-D", data_directory, "-h", HOST, "-p", port, "-k", data_directory, "-c", "fsync=off"]
        self._start_server("database", command, lambda log: "ready to accept connections" in log, **options)
        return f"postgresql+psycopg2://mlflow@{HOST}:{port}/postgres"

    def start_mlflow_server(self, s3_variables):
        """Start an MLflow server with its metadata in PostgreSQL and its artifacts in S3, and return its URI."""
        database_uri = self.start_database()
        port = find_free_port()
        uri = f"http://{HOST}:{port}"
        command = [BIN_DIRECTORY / "mlflow", "server", "--host", HOST, "--port", port, "--workers", 1]
        command += ["--backend-store-uri", database_uri, "--artifacts-destination", f"s3://{BUCKET}/mlflow"]
        variables = s3_variables | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self._start_server(
            "mlflow", command, lambda log: requests.get(f"{uri}/health", timeout=30).ok, variables, cwd=self.directory
        )
        return uri

    def start_spark_master(self):
        """Start a master, and return its URL. It and its workers have none of hopline's jars or settings."""
        self._install_plain_spark()
        port = find_free_port()
        self._start_spark_daemon("master", "master.Master", "I have been elected leader", "--port", port)
        return f"spark://{HOST}:{port}"

    def start_spark_worker(self, name, master_url):
        """Start a worker with one core, and return its process."""
        arguments = ["--cores", 1, "--memory", "2g", "--work-dir", self.directory / name, master_url]
        return self._start_spark_daemon(name, "worker.Worker", "Successfully registered with master", *arguments)

    def _install_plain_spark(self):
        spark_home = self.directory / "spark"
        (spark_home / "jars").mkdir(parents=True)
        shutil.copytree(SPARK_HOME / "bin", spark_home / "bin")
        (spark_home / "RELEASE").touch()
        (spark_home / "python").symlink_to(SPARK_HOME / "python")
        added_jars = {jar for jar_set in list_required_jars(True) for jar in jar_set.find_jars(SPARK_HOME / "jars")}
        for jar in set((SPARK_HOME / "jars").glob("*.jar")) - added_jars:
            (spark_home / "jars" / jar.name).symlink_to(jar)

    def _start_spark_daemon(self, name, class_name, ready_message, *arguments):
        spark_home = self.directory / "spark"
        command = [spark_home / "bin/spark-class", f"org.apache.spark.deploy.{class_name}"]
        command += ["--host", HOST, "--webui-port", find_free_port(), *arguments]
        variables = {
            "SPARK_HOME": str(spark_home),
            "SPARK_LOCAL_IP": HOST,
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        }
        return self._start_server(name, command, lambda log: ready_message in log, variables)

    def _start_server(self, name, command, is_ready, variables=None, **popen_options):
        """Start `command`, and return its process once `is_ready` accepts the text of its log."""
        log_file = self.directory / f"{name}.log"
        with log_file.open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                env=self._base_environment | (variables or {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
                **popen_options,
            )
        self.callback(kill_process_group, process)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.ConnectionError):
                if is_ready(log_file.read_text()):
                    return process
            time.sleep(0.3)
        pytest.fail(f"{name} did not start:\n{log_file.read_text()[-3000:]}")
