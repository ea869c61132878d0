"""The URIs and MLflow names that depend on the user's platform."""

import pytest

from hopline.config.loader import load_config
from hopline.errors import InputError

DATABRICKS = {"mlflow.tracking_uri": "databricks://prod", "mlflow.model": "main.shop.ranker"}


@pytest.mark.parametrize("lake", ["dbfs:/mnt/lake", "gs://bucket/lake", "abfss://a@b/lake", "hdfs:///lake", "s3:/lake"])
def test_lake_with_unsupported_scheme_raises(config_file, lake):
    with pytest.raises(InputError, match=f"lake: the scheme '{lake.partition(':')[0]}:' of .* is not supported"):
        load_config(config_file, {"lake": lake})


@pytest.mark.parametrize("lake", ["file:/data/lake", "file:///data/lake"])
def test_lake_file_uri_is_a_local_path(config_file, lake):
    assert load_config(config_file, {"lake": lake}).lake == "/data/lake"


def test_source_uri_with_one_slash_raises(config_file):
    with pytest.raises(InputError, match="a 'dbfs:/' URI is not supported"):
        load_config(config_file, {"sources.events.path": "dbfs:/mnt/events"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (DATABRICKS, "experiment must be a workspace path"),
        (DATABRICKS | {"mlflow.model": "ranker"}, "model must be catalog.schema.name"),
        (DATABRICKS | {"mlflow.model": "main.Shop.ranker"}, "in lower case"),
        ({"mlflow.model": "'a' \"b\""}, "both single and double quotes"),
    ],
)
def test_invalid_mlflow_name_raises(config_file, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(config_file, overrides)


def test_databricks_takes_a_three_level_name_and_an_experiment_path(config_file):
    settings = load_config(config_file, DATABRICKS | {"mlflow.experiment": "/Shared/ranker"}).mlflow
    assert (settings.is_databricks, settings.experiment_name) == (True, "/Shared/ranker")
