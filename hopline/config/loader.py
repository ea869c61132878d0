"""Load hopline.yaml: apply `--set` overrides, validate the values and make the paths absolute."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from hopline.config.base import format_validation_error
from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.storage.filesystem import get_scheme, is_remote

SQLITE_PREFIX = "sqlite:///"

Overrides = Mapping[str, Any] | Iterable[str]  # values by dotted key, or `key=value` strings as `--set` takes them


def load_config(file: str | Path = "hopline.yaml", overrides: Overrides = (), base: Path | None = None) -> Config:
    """Load `file` and apply `overrides`. Relative paths resolve against `base`, by default the file's directory."""
    try:
        with Path(file).open("rb") as yaml_file:
            values = yaml.load(yaml_file, _UniqueKeyLoader) or {}
    except OSError as error:
        remedy = "pass the configuration file with --config, or create one with 'hopline init'"
        raise InputError(f"{file}: {error.strerror}; {remedy}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{file} must contain a YAML mapping, with keys such as 'sources:'")
    return build_config(apply_overrides(values, overrides), (base or Path(file).parent).absolute(), str(file))


def build_config(values: dict[str, Any], base: Path, origin: str) -> Config:
    """Validate `values` and resolve their paths against `base`. `origin` is the prefix of any error message."""
    return _resolve_config_paths(_validate_config(values, origin), base)


def override_settings(config: Config, settings: Mapping[str, Any], origin: str = "settings") -> Config:
    """Return a validated copy of `config` with the values in `settings`, which has dotted keys."""
    return _validate_config(apply_overrides(_dump_config(config), settings), origin)


def apply_overrides(values: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Return a copy of the nested mapping `values` with `overrides` applied in order."""
    values = dict(values)
    if isinstance(overrides, Mapping):
        settings: Iterable[tuple[str, Any]] = overrides.items()
    else:
        settings = (parse_setting(text, "--set") for text in overrides)
    for dotted_key, value in settings:
        _set_nested_value(values, dotted_key, value)
    return values


def resolve_path(path: str, base: Path) -> str:
    """Normalize a remote URI, or make a local path absolute against the directory `base`."""
    path = re.sub("^file:(//|(?=/))", "", path)
    if (scheme := get_scheme(path)) and not is_remote(path):
        raise InputError(f"{path}: a '{scheme}:/' URI is not supported; give a mounted path, or a URI such as s3://")
    return path.rstrip("/") if is_remote(path) else os.path.normpath(base / Path(path).expanduser())


def parse_setting(text: str, option: str, as_list: bool = False) -> tuple[str, Any]:
    """Parse `key=value`, or `key=value,value` if `as_list`, as YAML. Error messages name the command-line `option`."""
    dotted_key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"{option} {text}: write it as key=value, such as graph.top_n=10")
    try:
        return dotted_key.strip(), yaml.safe_load(f"[{value}]" if as_list else value)
    except yaml.YAMLError:
        raise InputError(f"{option} {text}: the value is not valid YAML; put it in quotes") from None


class _UniqueKeyLoader(yaml.SafeLoader):
    """A loader that rejects duplicate keys. PyYAML keeps the last one, which can silently drop a whole section."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        key_names = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":  # `<<` is YAML's merge key.
                continue
            if key.value in key_names:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            key_names.add(key.value)
        return node


def _set_nested_value(values: dict[str, Any], dotted_key: str, value: Any) -> None:
    *parent_keys, leaf_key = dotted_key.split(".")
    for parent_key in parent_keys:
        section = values.get(parent_key) or {}
        if not isinstance(section, dict):
            raise InputError(f"{dotted_key}: '{parent_key}' is not a section, so it has no keys under it")
        values[parent_key] = dict(section)  # Copy it, because a YAML anchor can share one mapping between keys.
        values = values[parent_key]
    values[leaf_key] = value


def _dump_config(config: Config) -> dict[str, Any]:
    """Convert `config` to nested mappings, omitting the sources that are not configured."""
    values = config.model_dump()
    return values | {"sources": {name: source for name, source in values["sources"].items() if source}}


def _validate_config(values: dict[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{origin}: {format_validation_error(error)}") from None


def _resolve_config_paths(config: Config, base: Path) -> Config:
    values = _dump_config(config)
    values["lake"] = resolve_path(config.lake, base)
    if config.demo_logs:
        values["demo_logs"] = resolve_path(config.demo_logs, base)
    sources = dict(values["sources"])
    link_sources = sources.pop("links", {})
    for source in (*link_sources.values(), *sources.values()):
        path = source["path"]
        source["path"] = (
            resolve_path(path, base) if isinstance(path, str) else [resolve_path(item, base) for item in path]
        )
    tracking_uri = config.mlflow.tracking_uri
    if tracking_uri.startswith(SQLITE_PREFIX):
        database_path = resolve_path(tracking_uri.removeprefix(SQLITE_PREFIX), base)
        values["mlflow"]["tracking_uri"] = SQLITE_PREFIX + database_path
    return Config.model_validate(values)
