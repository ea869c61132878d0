import pytest


@pytest.fixture
def config_file(tmp_path):
    path = tmp_path / "hopline.yaml"
    path.write_text("sources: {events: {path: logs/*.csv}}\ngraph:\n")
    return path
