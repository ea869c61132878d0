"""Compare the test AUC of the default model with and without event types, on generated logs in which types matter.

    python benchmarks/event_types.py

Each user buys from one category and browses in it and in two others. Purchases follow views and carts within minutes.
An impression is clicked more often if it is from the category that the user buys from, or is an item left in the cart.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from common import open_temporary_directory

import hopline

USER_COUNT, CATEGORY_COUNT, CATEGORY_SIZE = 3000, 20, 30
DAY_COUNT, VIEWS_PER_DAY, REQUESTS_PER_DAY, REQUEST_SIZE = 16, 9000, 1500, 8
START_TIME, VALID_DAY, TEST_DAYS = pd.Timestamp("2021-06-01"), 20210614, (20210615, 20210616)
EVENTS = {"path": "events.parquet"}
TYPED_EVENTS = EVENTS | {"event_weights": {"view": 1, "cart": 3, "purchase": 5}}
IMPRESSIONS = {"path": "impressions.parquet"}
PURCHASE_LABELS = {"positive_types": ["purchase"]}
# The configurations with impressions have the same labels, and so do the others.
CONFIGS = {
    "impressions, no types": {"sources": {"events": EVENTS, "impressions": IMPRESSIONS}},
    "impressions, types": {"sources": {"events": TYPED_EVENTS, "impressions": IMPRESSIONS}},
    "purchases only": {"sources": {"events": EVENTS | {"where": "event_type = 'purchase'"}}},
    "purchases, types, delay": {
        "sources": {"events": TYPED_EVENTS},
        "samples": PURCHASE_LABELS | {"history_delay": 1800},
    },
    "purchases, types": {"sources": {"events": TYPED_EVENTS}, "samples": PURCHASE_LABELS},
}


def write_logs(directory: Path) -> None:
    rng = np.random.default_rng(0)
    categories_by_user = rng.integers(CATEGORY_COUNT, size=(USER_COUNT, 3))  # The user buys from the first.

    def draw_rows(group_count: int, group_size: int) -> tuple[pd.DataFrame, np.ndarray]:
        """Return rows in groups that share a user and a time, and whether each is from the user's first category."""
        users = rng.integers(USER_COUNT, size=group_count).repeat(group_size)
        times = START_TIME + pd.to_timedelta(rng.integers(DAY_COUNT * 86_400, size=group_count), "s")
        categories = categories_by_user[users, rng.integers(3, size=len(users))]
        items = categories * CATEGORY_SIZE + rng.integers(CATEGORY_SIZE, size=len(users))
        rows = pd.DataFrame({"time": times.repeat(group_size), "user": users, "item": items})
        return rows, categories == categories_by_user[users, 0]

    def delay_rows(rows: pd.DataFrame, event_type: str) -> pd.DataFrame:
        delays = pd.to_timedelta(rng.integers(5, 300, len(rows)), "s")
        return rows.assign(time=rows["time"] + delays, event_type=event_type)

    views, is_preferred = draw_rows(DAY_COUNT * VIEWS_PER_DAY, 1)
    carts = delay_rows(views[rng.random(len(views)) < np.where(is_preferred, 0.3, 0.03)], "cart")
    is_bought = rng.random(len(carts)) < 0.5
    events = pd.concat([views.assign(event_type="view"), carts, delay_rows(carts[is_bought], "purchase")])
    events.to_parquet(directory / "events.parquet", index=False)

    impressions, is_preferred = draw_rows(DAY_COUNT * REQUESTS_PER_DAY, REQUEST_SIZE)
    cart_times = carts[~is_bought].groupby(["user", "item"])["time"].min().rename("cart_time")
    is_in_cart = impressions.join(cart_times, ["user", "item"])["cart_time"] < impressions["time"]
    impressions["label"] = rng.logistic(size=len(impressions)) < 1.5 * is_preferred + 1.5 * is_in_cart - 2.5
    impressions.to_parquet(directory / "impressions.parquet", index=False)


def main() -> None:
    with open_temporary_directory() as directory:
        write_logs(directory)
        for index, (name, settings) in enumerate(CONFIGS.items()):
            config_file = directory / f"{index}.yaml"
            config_file.write_text(
                yaml.safe_dump(settings | {"lake": f"lake{index}", "mlflow": {"model": f"m{index}"}})
            )
            project = hopline.Project(config_file)
            project.train(VALID_DAY)
            result = project.score(TEST_DAYS[1], first=TEST_DAYS[0])
            print(f"{name}: test AUC {100 * result['auc']:.1f} on {result['rows']:,} candidates", flush=True)


if __name__ == "__main__":
    main()
