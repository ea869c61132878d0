import pytest

from hopline.errors import InputError
from hopline.etl.spark.session import start_spark


@pytest.mark.parametrize(
    ("jar", "version"), [("spark-core_2.12-3.5.6", "3.5.6"), ("spark-core_2.13-4.1.0-rc1", "4.1.0")]
)
def test_start_spark_other_version_in_spark_home_raises(tmp_path, monkeypatch, jar, version):
    (tmp_path / "jars").mkdir()
    (tmp_path / f"jars/{jar}.jar").touch()
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    with pytest.raises(InputError, match=f"needs Spark 4.0, but SPARK_HOME .* is Spark {version};"):
        start_spark("UTC")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("SPARK_REMOTE", "local"),
        ("SPARK_CONNECT_MODE_ENABLED", "1"),
        ("SPARK_CONNECT_MODE", "1"),
        ("SPARK_API_MODE", "Connect"),
    ],
)
def test_start_spark_connect_mode_raises(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=f"does not support Spark Connect, which .* {variable} selects"):
        start_spark("UTC")
