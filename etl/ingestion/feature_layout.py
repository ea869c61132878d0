"""Convert stored rows to a source's current features, when their files can no longer be parsed again."""

from collections.abc import Sequence
from itertools import accumulate

from pyspark.sql import Column
from pyspark.sql import functions as F

from hopline.etl.ingestion.day_content import VECTOR_SLOT_COUNT
from hopline.etl.sources.tables import VECTORS_TYPE
from hopline.schema.keys import PADDING

FeatureSlots = Sequence[tuple[str, int]]  # the name and slot count of each feature, as in `Manifest.feature_slots`


def convert_features(old_slots: FeatureSlots, new_slots: FeatureSlots) -> dict[str, Column]:
    """Return the feature columns of the new layout. A feature that the old one lacks is missing."""
    old_counts = {name: count for name, count in old_slots if count > 0}
    offsets = dict(zip(old_counts, accumulate(old_counts.values(), initial=0), strict=False))
    old_numbers = [name for name, count in old_slots if not count]
    categories = [
        F.col("categories")[offsets[name] + slot] if slot < old_counts.get(name, 0) else F.lit(PADDING)
        for name, count in new_slots
        for slot in range(count)
    ]
    numbers = [
        F.col("numbers")[old_numbers.index(name)] if name in old_numbers else F.lit(float("nan"))
        for name, count in new_slots
        if not count
    ]
    columns = {
        "categories": (F.array(*categories) if categories else F.lit(None)).cast("array<bigint>"),
        "numbers": (F.array(*numbers) if numbers else F.lit(None)).cast("array<double>"),
    }
    old_vectors = [name for name, count in old_slots if count == VECTOR_SLOT_COUNT]
    vectors = [
        F.col("vectors")[old_vectors.index(name)] if name in old_vectors else F.lit(None)
        for name, count in new_slots
        if count == VECTOR_SLOT_COUNT
    ]
    if vectors:
        columns["vectors"] = F.array(*vectors).cast(VECTORS_TYPE)
    return columns
