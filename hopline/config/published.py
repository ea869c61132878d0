"""Source settings for the public Criteo and Avazu files, which `sources.table.published` selects."""

from typing import Any

CRITEO_FEATURES = {
    **{f"I{index}": "number" for index in range(1, 14)},
    **{f"C{index}": "category" for index in range(1, 27)},
}
AVAZU_FEATURES = [
    "hour",
    "C1",
    "banner_pos",
    "site_id",
    "site_domain",
    "site_category",
    "app_id",
    "app_domain",
    "app_category",
    "device_id",
    "device_ip",
    "device_model",
    "device_type",
    "device_conn_type",
    *(f"C{index}" for index in range(14, 22)),
]
PUBLISHED_DATASETS: dict[str, dict[str, Any]] = {
    "criteo": {"format": "csv", "header": ["label", *CRITEO_FEATURES], "columns": {}, "features": CRITEO_FEATURES},
    "avazu": {
        "format": "csv",
        "header": ["id", "click", *AVAZU_FEATURES],
        "columns": {"label": "click"},
        "features": dict.fromkeys(AVAZU_FEATURES, "category"),
    },
}
