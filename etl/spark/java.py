"""Check the Java installation that Spark would use.

The Makefile imports this module before any dependency is installed, so the module and its parent packages must import
only the standard library.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

SUPPORTED_VERSIONS = (17, 21)
INSTALL_ADVICE = (
    "install Java 17 or 21 (on Debian, openjdk-17-jre-headless), and point JAVA_HOME at it if you have several"
)


def get_java_error() -> str | None:
    """Return an error message if Java is missing or its version is unsupported, and None otherwise."""
    java_home = os.environ.get("JAVA_HOME")
    executable = Path(java_home, "bin", "java") if java_home else "java"
    if not shutil.which(executable):
        return f"Spark needs Java, and '{executable}' was not found; {INSTALL_ADVICE}"
    version_output = subprocess.run([executable, "-version"], capture_output=True, text=True, check=False).stderr
    version_match = re.search(r'version "(?:1\.)?(\d+)', version_output)
    if version_match and int(version_match[1]) in SUPPORTED_VERSIONS:
        return None
    installed_java = f"Java {version_match[1]}" if version_match else executable
    return f"Spark 4.0 does not run on {installed_java}; {INSTALL_ADVICE}"


def is_under_spark_submit() -> bool:
    """Return whether `spark-submit` started this process, in which case the JVM is already running."""
    return "PYSPARK_GATEWAY_PORT" in os.environ
