"""A pipeline from behavior logs to daily graphs to a registered click-through-rate model."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from hopline.errors import InputError

if TYPE_CHECKING:
    from hopline.jobs.project import Project

__all__ = ["InputError", "Project"]


def __getattr__(name: str) -> Any:
    """Import `Project` lazily, because it needs Spark and a served model's environment has none."""
    if name == "Project":
        if not find_spec("hopline.jobs"):
            raise InputError(
                f"hopline.Project is not in {__path__[0]}, the serving code of a registered model; install the "
                "version of hopline that registered the model, or a later one, and restart Python"
            )
        return import_module("hopline.jobs.project").Project
    raise AttributeError(f"module 'hopline' has no attribute '{name}'")
