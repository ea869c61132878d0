import fsspec
import pytest

from tests.cluster.services import BUCKET, Services


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("services")) as services:
        yield services


@pytest.fixture(scope="session")
def s3_variables(services):
    """Start the object store, and set its environment variables for the session."""
    variables = services.start_object_store()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield variables


@pytest.fixture(scope="session")
def s3_filesystem(s3_variables):
    filesystem = fsspec.filesystem("s3", use_listings_cache=False)
    filesystem.call_s3("create_bucket", Bucket=BUCKET)
    return filesystem


@pytest.fixture(scope="session")
def tracking_uri(services, s3_filesystem, s3_variables):
    return services.start_mlflow_server(s3_variables)
