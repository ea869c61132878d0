"""The versions, tags and aliases of the registered model in MLflow. This module does not import PyTorch."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.artifacts import download_artifacts
from mlflow.entities import Experiment, LoggedModel, Run, ViewType
from mlflow.utils.uri import append_to_uri_path

from hopline.config.settings import MlflowSettings
from hopline.errors import InputError
from hopline.train.tracking import database

log = logging.getLogger(__name__)

CHALLENGER = "challenger"
CHAMPION = "champion"
TRAINED_VERSION_TAG = "weights"
TABLE_VERSION_PREFIX = "table_version."  # of the run parameters that record the Delta version of each table
MODEL_TAG = "registered_model"  # on a run, because several registered models can share an experiment
MAX_VERSION_DIGITS = 9  # MLflow stores a version number as a 32-bit integer.


@dataclass(frozen=True)
class VersionSummary:
    version: int
    weights: int  # the trained version
    graph_date: int | None
    preset: str | None


@dataclass(frozen=True)
class ModelVersion:
    number: int
    tags: Mapping[str, str]
    run_id: str  # the run that trained its parameters

    @property
    def trained_version(self) -> int:
        """The version that training registered. Later versions reuse its parameters with newer serving features."""
        return int(self.tags.get(TRAINED_VERSION_TAG, self.number))

    @property
    def graph_date(self) -> int | None:
        return int(self.tags.get("graph_date", 0)) or None

    def build_summary(self) -> VersionSummary:
        return VersionSummary(self.number, self.trained_version, self.graph_date, self.tags.get("preset"))


class Registry:
    """One registered model, and the experiment of its runs.

    All calls go through `client`, so the process's tracking URI, active experiment and active run are left unchanged.

    On Databricks the registry is Unity Catalog. Its searches cannot filter by tag, and their results have neither tags
    nor aliases, so no method depends on those.
    """

    def __init__(self, settings: MlflowSettings) -> None:
        self.name = settings.model
        self.is_unity_catalog = settings.is_databricks
        self._experiment_name = settings.experiment_name
        uri = settings.tracking_uri
        self._registry_uri = uri.replace("databricks", "databricks-uc", 1) if self.is_unity_catalog else uri
        self._database_file = database.get_database_file(settings)
        for logger_name in ("mlflow", "alembic"):
            logging.getLogger(logger_name).setLevel(logging.ERROR)
        try:
            if self._database_file and not self._database_file.exists():
                database.create_database(self._database_file)
            # MLflow would take any URI that is omitted here from the environment or from its global state.
            self.client = MlflowClient(uri, registry_uri=self._registry_uri, workspace_store_uri=uri)
            self._find_experiment()  # This checks the connection.
        except MlflowException as error:
            raise InputError(f"mlflow.tracking_uri cannot be used: {error.message}") from None
        if self._database_file:
            database.relocate_database(self._database_file, self._experiment_name)

    @classmethod
    def open_if_exists(cls, settings: MlflowSettings) -> "Registry | None":
        """Open the registry, or return None if that would create a SQLite database. Read-only commands use this."""
        database_file = database.get_database_file(settings)
        return None if database_file and not database_file.exists() else cls(settings)

    def get_or_create_experiment(self) -> str:
        """Return the id of the experiment."""
        if not self._find_experiment():
            # Artifacts are stored next to the database, independent of the working directory. A server has a default.
            artifact_uri = database.get_artifact_root(self._database_file) if self._database_file else None
            with _suppress_mlflow_error("RESOURCE_ALREADY_EXISTS"):
                self.client.create_experiment(self._experiment_name, artifact_uri)
        experiment = self._find_experiment()
        assert experiment
        return experiment.experiment_id

    def find_runs(self, fingerprint: str, view_type: int = ViewType.ACTIVE_ONLY) -> list[Run]:
        """Return the training runs whose `inputs` tag is `fingerprint`."""
        return self._search_runs(f"tags.inputs = '{fingerprint}'", view_type)

    def close_dead_runs(self, fingerprint: str) -> None:
        """Mark the unfinished runs with `fingerprint` as killed. The caller must hold that training's lock."""
        for run in self.find_runs(fingerprint):
            if run.info.status == "RUNNING":
                self.client.set_terminated(run.info.run_id, "KILLED")

    def get_aliases(self) -> dict[str, int]:
        return self._get_model_aliases(self.name)

    def get_version_by_alias(self, alias: str) -> ModelVersion | None:
        return self.get_version(alias) if alias in self.get_aliases() else None

    def get_version(self, model: str | int) -> ModelVersion:
        """Return the version that `model` names, which is an alias or a version number."""
        aliases = self.get_aliases()
        model = str(model)
        number = int(model) if model.isdecimal() and len(model) <= MAX_VERSION_DIGITS else aliases.get(model)
        if number:
            with _suppress_mlflow_error("RESOURCE_DOES_NOT_EXIST"):
                return self._load_version(number)
        remedy = f"use --model {' or '.join(aliases)}" if aliases else "run 'hopline train' first"
        raise InputError(f"the registered model '{self.name}' has no version '{model}'; {remedy}")

    def get_scoring_version(self, model: str | int | None) -> ModelVersion:
        """Return the version that `model` names. The default is the champion, or the challenger if there is none."""
        if model is not None:
            return self.get_version(model)
        aliases = self.get_aliases()
        if CHALLENGER in aliases and CHAMPION not in aliases:
            log.warning("'%s' has no champion yet, so its challenger is used for scoring", self.name)
            return self.get_version(CHALLENGER)
        return self.get_version(CHAMPION)

    def find_trained_version(self, fingerprint: str) -> ModelVersion | None:
        """Return the latest version that a training with `fingerprint` registered."""
        run_ids = {run.info.run_id for run in self.find_runs(fingerprint, ViewType.ALL)}
        return self.find_version_by_tag("inputs", fingerprint, run_ids) if run_ids else None

    def find_version_by_tag(self, tag: str, value: str, run_ids: Collection[str]) -> ModelVersion | None:
        """Return the latest version whose `tag` is `value`, among those whose parameters one of `run_ids` trained."""
        matches = _iter_pages(partial(self.client.search_model_versions, f"name = {_quote(self.name)}"))
        numbers = [
            int(match.version) for match in matches if match.status == "READY" and (match.run_id or "") in run_ids
        ]
        versions = map(self._load_version, sorted(numbers, reverse=True))
        return next((version for version in versions if version.tags.get(tag) == value), None)

    def register_version(self, logged: LoggedModel, run_id: str, tags: Mapping[str, object]) -> ModelVersion:
        """Register a logged model as a new version. Tags whose value is None are omitted."""
        with _suppress_mlflow_error("RESOURCE_ALREADY_EXISTS"):
            self.client.create_registered_model(self.name)
        # A server resolves a `models:/` source itself. A database store would use the process's tracking URI for that,
        # as Unity Catalog's store would for a model id.
        is_server = self.client.tracking_uri.startswith(("http://", "https://"))
        source = logged.model_uri if is_server else logged.artifact_location
        model_id = None if self.is_unity_catalog else logged.model_id
        string_tags = {key: str(value) for key, value in tags.items() if value is not None}
        created = self.client.create_model_version(self.name, source, run_id, string_tags, model_id=model_id)
        version = ModelVersion(int(created.version), string_tags, run_id)
        self.set_tags(version, {TRAINED_VERSION_TAG: version.trained_version})
        return self.get_version(version.number)

    def set_tags(self, version: ModelVersion, tags: Mapping[str, object]) -> None:
        """Write `tags` one at a time, in order. A value of None deletes the tag.

        Unity Catalog rejects a key with a period, and limits the number of tags and the length of a value. There, the
        tags with such keys, which are also the long ones, are stored on the version's run.
        """
        for key, value in tags.items():
            if value is None and key not in version.tags:
                continue
            if self.is_unity_catalog and "." in key:
                run_key = _get_run_tag_prefix(version.number) + key
                if value is None:
                    self.client.delete_tag(version.run_id, run_key)
                else:
                    self.client.set_tag(version.run_id, run_key, str(value), synchronous=True)
            elif value is None:
                self.client.delete_model_version_tag(self.name, str(version.number), key)
            else:
                self.client.set_model_version_tag(self.name, str(version.number), key, str(value))

    def set_alias(self, alias: str, version: ModelVersion) -> None:
        if self.get_aliases().get(alias) != version.number:
            self.client.set_registered_model_alias(self.name, alias, str(version.number))

    def download_artifact(self, version: ModelVersion, path: str, output_directory: Path) -> Path:
        """Download the file or directory `path` of `version` under `output_directory`, and return its local path."""
        if self.is_unity_catalog:  # Only this form of URI obtains the credentials for the catalog's storage.
            artifact_uri = f"models:/{self.name}/{version.number}"
        else:  # MLflow would resolve a `models:/` URI with the process's registry URI, even if it is passed another.
            artifact_uri = self.client.get_model_version_download_uri(self.name, str(version.number))
        local_directory = database.to_local_path(artifact_uri)
        if local_directory and not local_directory.exists():
            raise InputError(
                f"the files of version {version.number} of '{self.name}' are missing from {local_directory}; "
                f"restore them, and always move '{database.ARTIFACT_DIRECTORY}' together with MLflow's database"
            )
        store_uris = {"tracking_uri": self.client.tracking_uri, "registry_uri": self._registry_uri}
        return Path(
            download_artifacts(append_to_uri_path(artifact_uri, path), dst_path=str(output_directory), **store_uris)
        )

    def list_abandoned_uploads(self, cutoff_time: float) -> list[Path]:
        """Return the local directories of the models whose upload began before `cutoff_time` and never finished."""
        experiment = self._find_experiment()
        if not experiment or self.is_unity_catalog:
            return []
        condition = f"status != 'READY' AND creation_time < {int(cutoff_time * 1000)}"
        models = self.client.search_logged_models([experiment.experiment_id], condition)
        return [path for model in models if (path := database.to_local_path(model.artifact_location))]

    def get_oldest_table_versions(self, lake: str) -> dict[str, int]:
        """Return each table's oldest Delta version that an aliased model version was trained on.

        This covers the registered model, and any other whose training run read `lake`, even at an earlier path. Unity
        Catalog lists the models of a whole organization, so there only those in the same schema are examined.
        """
        oldest_versions: dict[str, int] = {}
        schema_prefix = self.name.rpartition(".")[0] + "." if self.is_unity_catalog else ""
        for model in _iter_pages(self.client.search_registered_models):
            if not model.name.startswith(schema_prefix):
                continue
            for number in set(self._get_model_aliases(model.name).values()):
                parameters = self._get_training_parameters(model.name, str(number))
                if model.name != self.name and not self._is_lake_path(parameters.get(database.LAKE_PARAMETER), lake):
                    continue
                for key, value in parameters.items():
                    if key.startswith(TABLE_VERSION_PREFIX):
                        table = key.removeprefix(TABLE_VERSION_PREFIX)
                        oldest_versions[table] = min(int(value), oldest_versions.get(table, int(value)))
        return oldest_versions

    def _is_lake_path(self, path: str | None, lake: str) -> bool:
        """Return whether `path` is `lake`, or is a path at which a run of this registered model read its lake."""
        if not path or os.path.realpath(path) == os.path.realpath(lake):
            return bool(path)
        # MLflow's filters cannot escape a quote, so a wildcard matches it.
        condition = f"params.{database.LAKE_PARAMETER} LIKE '{re.sub(r'[^A-Za-z0-9/.-]', '_', path)}'"
        # A run from an earlier release has no tag, and is in the experiment with the name of its model.
        runs = self._search_runs(condition, ViewType.ALL)
        return any(run.data.tags.get(MODEL_TAG, self._experiment_name) == self.name for run in runs)

    def _get_training_parameters(self, model_name: str, version_number: str) -> dict[str, str]:
        """Return the parameters of a model version's run, which are empty if it has no run."""
        if run_id := self.client.get_model_version(model_name, version_number).run_id:
            with _suppress_mlflow_error("RESOURCE_DOES_NOT_EXIST"):
                return self.client.get_run(run_id).data.params
        return {}

    def _get_model_aliases(self, model_name: str) -> dict[str, int]:
        with _suppress_mlflow_error("RESOURCE_DOES_NOT_EXIST"):
            aliases = self.client.get_registered_model(model_name).aliases
            return {alias: int(number) for alias, number in aliases.items()}
        return {}

    def _load_version(self, number: int) -> ModelVersion:
        version = self.client.get_model_version(self.name, str(number))
        tags = dict(version.tags)
        if self.is_unity_catalog and version.run_id:
            prefix, run_tags = _get_run_tag_prefix(number), self.client.get_run(version.run_id).data.tags
            tags |= {key.removeprefix(prefix): value for key, value in run_tags.items() if key.startswith(prefix)}
        return ModelVersion(number, tags, version.run_id or "")

    def _find_experiment(self) -> Experiment | None:
        return self.client.get_experiment_by_name(self._experiment_name)

    def _search_runs(self, condition: str, view_type: int) -> list[Run]:
        experiment = self._find_experiment()
        return self.client.search_runs([experiment.experiment_id], condition, view_type) if experiment else []


def _get_run_tag_prefix(version_number: int) -> str:
    return f"version.{version_number}."


def _quote(name: str) -> str:
    """Return `name` as a string literal of an MLflow filter, which has no escape sequences."""
    return f'"{name}"' if "'" in name else f"'{name}'"


def _iter_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield the results on all pages of one of the client's `search_*` methods."""
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


@contextmanager
def _suppress_mlflow_error(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise
