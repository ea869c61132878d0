"""Expand the models and grids of `hopline compare` into one configuration for each model to train."""

import json
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from hopline.config.loader import override_settings, parse_setting
from hopline.config.model import PRESETS
from hopline.config.settings import DEFAULT_TABLE_MODEL, Config
from hopline.errors import InputError, format_suggestion
from hopline.train.heads.registry import resolve_head_options

log = logging.getLogger(__name__)

Settings = Mapping[str, Any]  # by dotted key
MAX_MODELS = 200
# Any other setting either changes which rows are evaluated or belongs to the comparison itself.
VARIABLE_SECTIONS = ("model.", "graph.", "train.", "samples.", "features.")
SHARED_KEYS = (
    "train.valid_days",
    "train.seed",
    "samples.candidate",
    "samples.negatives",
    "samples.keep_unclicked",
    "samples.positive_types",
)


def expand_trial_configs(config: Config, models: Sequence[str] = (), grid: Sequence[str] = ()) -> dict[str, Config]:
    """Return the distinct configurations by name, with the baseline first.

    `models` and `grid` are written as on the command line.
    """
    descriptions = models or config.compare.models or _list_default_models(config)
    settings_by_model = {description: _parse_model(description, config) for description in descriptions}
    shared_grid = config.compare.grid | dict(parse_setting(axis, "--grid", as_list=True) for axis in grid)
    trials: dict[str, Config] = {}
    names_by_identity: dict[str, str] = {}
    for model, settings in settings_by_model.items():
        for identity, name, trial in _expand_model(config, model, settings, shared_grid, MAX_MODELS - len(trials)):
            if identity in names_by_identity:
                log.warning("%s is left out, since it is the same model as %s", name, names_by_identity[identity])
            else:
                names_by_identity[identity] = name
                trials[name] = trial
    if len(trials) < 2:
        raise InputError(f"there is only {', '.join(trials)} to compare; name models that differ, such as: base din")
    return trials


def _expand_model(
    config: Config, model: str, settings: Settings, shared_grid: Settings, max_count: int
) -> Iterator[tuple[str, str, Config]]:
    """Yield the identity, the name and the configuration of each distinct point of one model's grid."""
    fixed_settings = {key: value for key, value in settings.items() if key != "grid"}
    if not isinstance(model_grid := settings.get("grid", {}), dict):
        raise InputError(f"{model}: a grid gives each key a list of values, such as {{model.dim: [16, 32]}}")
    # A model's own settings take precedence over the shared grid.
    axes = {key: values for key, values in shared_grid.items() if key not in fixed_settings} | model_grid
    distinct: dict[str, tuple[dict[str, Any], Config]] = {}
    for point in _list_grid_points(model, axes, max_count):
        trial = _build_trial_config(config, model, fixed_settings | point)
        distinct.setdefault(_compute_identity(trial), (point, trial))
    varying_keys = [key for key in axes if len({repr(point[key]) for point, _ in distinct.values()}) > 1]
    for identity, (point, trial) in distinct.items():
        yield identity, " ".join([model, *(_format_setting(key, point[key]) for key in varying_keys)]), trial


def _list_default_models(config: Config) -> list[str]:
    if config.sources.table:
        return ["lr", DEFAULT_TABLE_MODEL if config.model.name == "lr" else config.model.name]
    return ["base", "graph_context" if config.model.name == "base" else config.model.name]


def _parse_model(description: str, config: Config) -> Settings:
    """Parse a preset or a name from `compare.models`, followed by any settings of the form key=value."""
    named_models = {preset: {"model.name": preset} for preset in PRESETS}
    for name, configured in config.compare.models.items():
        named_models[name] = named_models.get(name, {}) | (configured or {})
    try:
        tokens = [description] if description in named_models else shlex.split(description)
    except ValueError as error:
        raise InputError(f"{description}: {error}") from None
    settings: dict[str, Any] = {}
    for token in tokens:
        if token in named_models:
            settings |= named_models[token]
        elif "=" in token:
            settings.update([parse_setting(token, "compare")])
        else:
            raise InputError(f"unknown model '{token}'; {format_suggestion(token, named_models)}")
    return settings


def _list_grid_points(model: str, axes: Settings, max_count: int) -> list[dict[str, Any]]:
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{model}: the grid needs a list of values for {key}")
    if prod(map(len, axes.values())) > max_count:
        raise InputError(f"{model}: the grid makes more than {MAX_MODELS} models, which is the limit")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _build_trial_config(config: Config, model: str, settings: Settings) -> Config:
    for key in settings:
        if not str(key).startswith(VARIABLE_SECTIONS):
            raise InputError(
                f"{model}: '{key}' cannot vary; give keys under model, graph, samples, features or train, as model.dim"
            )
        if key in SHARED_KEYS:
            raise InputError(f"{model}: {key} must be the same for all the models, so set it with --set")
    trial = override_settings(config, settings, model)
    if trial.model.apply_preset().head != config.model.apply_preset().head:
        # The configured `model.options` belong to another head.
        trial = override_settings(config, {"model.options": {}, **settings}, model)
    try:
        resolve_head_options(trial.model)
    except InputError as error:
        raise InputError(f"{model}: {error}") from None
    return trial


def _compute_identity(config: Config) -> str:
    """Return text that is equal for two configurations exactly when they train the same model."""
    model = resolve_head_options(config.model)
    graph_preset = model.name if model.uses_graph else None
    return repr(
        (model.model_dump(exclude={"name"}), graph_preset, config.graph, config.samples, config.features, config.train)
    )


def _format_setting(key: str, value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), default=str).replace('"', "")
    return f"{key.removeprefix('model.')}={text}"
