"""Resolve `model.cross_attributes` against the features of the sources."""

from hopline.config.base import validate_names
from hopline.config.model import ModelSettings
from hopline.config.sources import Sources
from hopline.schema.keys import NodeType
from hopline.schema.tables import ATTRIBUTE_TABLES

MAX_DEFAULT_SLOT_COUNT = 8  # The cost of a cross grows with the square of an attribute's slot count.


def resolve_cross_attributes(model: ModelSettings, sources: Sources, candidate: NodeType) -> list[str]:
    """Return the attributes that `model` crosses. By default, those are the categories of the candidate and the user.

    Raises:
        ValueError: `model.cross_attributes` has a name that is not a categorical attribute of either.
    """
    tables = [table for table, node_type in ATTRIBUTE_TABLES.items() if node_type in (candidate, "user")]
    kinds: dict[str, str] = {}
    slot_counts: dict[str, int] = {}
    for table in tables:
        if source := getattr(sources, table):
            kinds |= {f"{table}.{feature}": kind for feature, kind in source.features.items()}
            slot_counts |= {f"{table}.{feature}": count for feature, count in source.get_category_slots().items()}
    prefix = "model.cross_attributes: "
    for name in model.cross_attributes or ():
        if name in kinds and name not in slot_counts:
            raise ValueError(f"{prefix}'{name}' is a {kinds[name]}, and only a category or categories can be crossed")
        if not slot_counts or name.partition(".")[0] not in tables:
            raise ValueError(
                f"{prefix}'{name}' must be a category among the features of {' or '.join(tables)}, written as "
                f"{tables[-1]}.<feature>; they have {', '.join(slot_counts) or 'none'}"
            )
    validate_names(model.cross_attributes, slot_counts, "attribute", prefix)

    model = model.apply_preset()
    if not (model.co_action or model.cartesian or model.wide == "crosses"):
        return []
    if model.cross_attributes is None:
        return [name for name, slot_count in slot_counts.items() if slot_count <= MAX_DEFAULT_SLOT_COUNT]
    return [name for name in slot_counts if name in model.cross_attributes]
