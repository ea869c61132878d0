"""The package as it is installed, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

UV = Path(sys.executable).with_name("uv")
REPOSITORY_ROOT = Path(__file__).parents[2]
HELP_SCRIPT = """
import sys

startup_modules = set(sys.modules)
from hopline.jobs.cli import main

try:
    main(["--help"])
except SystemExit as error:
    assert not error.code
print(*set(sys.modules) - startup_modules)
"""
# Every Python process of the environment, including Spark's workers, imports this module at startup.
NETWORK_AUDIT_MODULE = """
import sys

def record_host(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else None
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host:
        with open({hosts_file!r}, "a") as file:
            print(host, file=file)

sys.addaudithook(record_host)
"""


def test_help_imports_no_large_library():
    *help_lines, module_line = subprocess.check_output([sys.executable, "-c", HELP_SCRIPT], text=True).splitlines()
    assert any("daily" in line for line in help_lines)
    packages = {name.partition(".")[0] for name in module_line.split() if not name.startswith("_")}
    assert packages - sys.stdlib_module_names <= {"hopline", "click", "xxhash"}


@pytest.mark.environment
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_demo_connects_only_to_localhost(tmp_path, origin):
    environment_directory, hosts_file = tmp_path / "environment", tmp_path / "hosts"
    executable = environment_directory / "bin/hopline"

    def run_command(*command, variables=None):
        process = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    if origin == "wheel":  # The wheel is built from the sdist. It has no extra, so it gets the latest libraries.
        run_command(UV, "build", "--out-dir", tmp_path, REPOSITORY_ROOT)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        requirement = f"hopline[petastorm] @ git+{REPOSITORY_ROOT.as_uri()}"
    run_command(UV, "venv", "--python", sys.executable, environment_directory)
    run_command(UV, "pip", "install", "--python", environment_directory / "bin/python", requirement)
    run_command(executable, "setup")

    site_packages = next(environment_directory.glob("lib/*/site-packages"))
    (site_packages / "network_audit.py").write_text(NETWORK_AUDIT_MODULE.format(hosts_file=str(hosts_file)))
    (site_packages / "network_audit.pth").write_text("import network_audit")
    # MLflow disables its telemetry under pytest and in CI, so their variables must not reach the demo.
    variables = {name: os.environ[name] for name in ("PATH", "HOME", "JAVA_HOME") if name in os.environ}
    output = run_command(executable, "demo", "--set=train.epochs=1", "--set=train.days=2", variables=variables)
    assert "graph_context" in output
    assert any(site_packages.glob("petastorm")) == any(site_packages.glob("pyarrow-14.*")) == (origin == "git")
    assert {"127.0.0.1"} <= set(hosts_file.read_text().split()) <= {"127.0.0.1", "::1", "localhost"}
