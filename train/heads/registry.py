"""Resolution of `model.head`, which is the name of a built-in head or the `package.module:Class` of a custom one."""

from pkgutil import resolve_name

from pydantic import ValidationError

from hopline.config.base import format_validation_error
from hopline.config.model import HEADS, ModelSettings
from hopline.errors import InputError
from hopline.train.heads import Head


def get_head_class(settings: ModelSettings) -> type[Head]:
    name = str(settings.head)
    if name in HEADS:
        return resolve_name(f"{__package__}.{HEADS[name].path}")
    try:
        head_class = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"model.head: {name} cannot be imported ({error}); install it, or set PYTHONPATH") from None
    if not (isinstance(head_class, type) and issubclass(head_class, Head)):
        raise InputError(f"model.head: {name} must be a subclass of hopline.train.heads.FieldHead or Head")
    return head_class


def list_head_packages(settings: ModelSettings) -> list[str]:
    """Return the top-level modules that name or define a custom head. A registered model stores a copy of them."""
    if settings.head in HEADS:
        return []
    module_names = (str(settings.head).partition(":")[0], get_head_class(settings).__module__)
    return sorted({name.partition(".")[0] for name in module_names} - {"hopline"})


def resolve_head_options(settings: ModelSettings) -> ModelSettings:
    """Return `settings` with its preset applied, and with the head's options validated and all defaults filled in.

    A saved model then records every option, so a later change to a default does not affect it.
    """
    settings = settings.apply_preset()
    if "__main__" in list_head_packages(settings):
        raise InputError(
            f"model.head: {settings.head} is defined in __main__, a notebook or the running script, which Spark's "
            "executors and the registered model cannot import; move the class to a module, and name it as module:Class"
        )
    try:
        options = get_head_class(settings).Options.model_validate(settings.options)
    except ValidationError as error:
        raise InputError(f"model.options, for the head {settings.head}: {format_validation_error(error)}") from None
    return settings.model_copy(update={"options": options.model_dump(mode="json")})
