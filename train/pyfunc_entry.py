"""The script that MLflow runs to load a registered model.

MLflow has put the model's `code` directory first on `sys.path`. The copy of hopline there has only the serving code,
and would hide an installed hopline for the rest of the process. An installed hopline opens the models of its own and of
all earlier versions, so the copy is used only if there is no such installation.
"""

import sys
from importlib import import_module, metadata
from pathlib import Path

from mlflow.models import ModelConfig, set_model
from packaging.version import Version


def _import_installed_package(min_version: Version) -> None:
    if any(Version(package.version) >= min_version for package in metadata.distributions(name="hopline")):
        original_path = sys.path
        sys.path = [entry for entry in original_path if Path(entry) != Path(__file__).with_name("code")]
        try:
            import_module("hopline")
        finally:
            sys.path = original_path


_import_installed_package(Version(ModelConfig().get("hopline_version")))

from hopline.train.served import ServedRanker  # noqa: E402

set_model(ServedRanker())
