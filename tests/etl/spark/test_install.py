from importlib.metadata import version

import pytest

from hopline.errors import InputError
from hopline.etl.spark.install import SPARK_HOME, check_java, list_required_jars


@pytest.mark.parametrize(
    ("version", "message"), [(None, "was not found"), ("1.8.0_402", "does not run"), ("25", "does not run")]
)
def test_check_java_names_the_version_to_install(tmp_path, monkeypatch, version, message):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if version:
        executable = tmp_path / "bin/java"
        executable.parent.mkdir()
        executable.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        executable.chmod(0o755)
    with pytest.raises(InputError, match=f"{message}.*install Java 17"):
        check_java()


def test_jars_of_another_version_are_not_installed_and_are_deleted(tmp_path):
    (jar_set,) = list_required_jars(with_s3=False)
    current = {jar.name for jar in jar_set.find_jars(SPARK_HOME / "jars")}
    outdated = {name.replace(version("delta-spark"), "4.0.0") for name in current}
    for name in (*outdated, "spark-core_2.13-4.0.5.jar"):
        (tmp_path / name).touch()
    assert not jar_set.is_installed(tmp_path)

    for name in current:
        (tmp_path / name).touch()
    assert jar_set.is_installed(tmp_path)
    jar_set.delete_other_versions(tmp_path)
    assert len(current) == 4
    assert {jar.name for jar in tmp_path.iterdir()} == {*current, "spark-core_2.13-4.0.5.jar"}
