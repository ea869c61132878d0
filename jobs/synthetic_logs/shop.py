"""Generate logs by simulating the search page of an online shop.

Each user has one shopping intent for a few days, such as equipping a kitchen. The click probability is higher for items
that match the intent, that have a high general appeal, or that suit the user's budget. Intents are latent: no log
contains them, and no label depends on a graph or on earlier clicks. Item exposure has a long tail, and new items are
added every day.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from hopline.jobs.synthetic_logs.common import LAST_DAY, format_ids, normalize_weights
from hopline.schema import dates

FIRST_DAY = 20210531
USER_COUNT = 6000
INTENT_COUNT = 400
DEPARTMENT_COUNT = 20  # The department of an intent is its index modulo this count.
INITIAL_ITEM_COUNT = 6000
NEW_ITEMS_PER_DAY = 150
SESSIONS_PER_DAY = 2500
SEARCHES_PER_SESSION = 3
RESULTS_PER_SEARCH = 10
QUERIES_PER_INTENT = 4
INTENT_CHANGE_PROBABILITY = 0.15  # per user and day
DEPARTMENT_QUERY_PROBABILITY = 0.6  # that a query names only the department
RELEVANT_RESULT_PROBABILITY = 0.3  # that a result is drawn for the user's intent, not for any intent of its department


def write_logs(output_directory: Path, rng: np.random.Generator) -> None:
    simulator = ShopSimulator(rng)
    impression_directory = output_directory / "impressions"
    click_directory = output_directory / "clicks"
    impression_directory.mkdir()
    click_directory.mkdir()
    for day_index, day in enumerate(dates.list_days_between(FIRST_DAY, LAST_DAY)):
        impressions = simulator.simulate_impressions(day_index, day)
        impressions.drop(columns="session").to_parquet(impression_directory / f"{day}.parquet", index=False)
        clicks = impressions.loc[impressions["clicked"] == 1, ["time", "user", "session", "query", "item"]]
        clicks = clicks.assign(time=clicks["time"] + pd.Timedelta(seconds=10))
        clicks.to_csv(click_directory / f"{day}.csv", index=False)
    simulator.build_item_table().to_csv(output_directory / "items.csv", index=False)
    simulator.build_user_table().to_csv(output_directory / "users.csv", index=False)


class ShopSimulator:
    """The latent state of the items and users. The logs depend on the order of the draws from `rng`."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        item_count = INITIAL_ITEM_COUNT + NEW_ITEMS_PER_DAY * len(dates.list_days_between(FIRST_DAY, LAST_DAY))
        self._intent_probabilities = normalize_weights(rng.lognormal(0, 0.7, INTENT_COUNT))
        # The first items cover every intent once, so each intent has an item from the first day on.
        remaining_item_intents = rng.choice(INTENT_COUNT, item_count - INTENT_COUNT, p=self._intent_probabilities)
        self._item_intents = np.append(np.arange(INTENT_COUNT), remaining_item_intents)
        self._item_exposures = rng.pareto(1.5, item_count) + 0.2
        self._item_logits = rng.normal(0, 0.4, item_count)
        self._item_log_prices = rng.normal(3, 0.8, item_count)
        self._user_probabilities = normalize_weights(rng.lognormal(0, 0.8, USER_COUNT))
        self._has_low_budget = rng.random(USER_COUNT) < 0.5
        self._user_intents = rng.choice(INTENT_COUNT, USER_COUNT, p=self._intent_probabilities)

    def build_item_table(self) -> pd.DataFrame:
        columns = {
            "item": format_ids("item-", np.arange(len(self._item_intents))),
            "price": np.exp(self._item_log_prices).round(2),
            "department": format_ids("department ", self._item_intents % DEPARTMENT_COUNT),
        }
        return pd.DataFrame(columns)

    def build_user_table(self) -> pd.DataFrame:
        columns = {
            "user": format_ids("user-", np.arange(USER_COUNT)),
            "budget": np.where(self._has_low_budget, "low", "high"),
        }
        return pd.DataFrame(columns)

    def simulate_impressions(self, day_index: int, day: int) -> pd.DataFrame:
        """Advance the users' intents by one day, and return one row per search result of `day`."""
        rng = self._rng
        has_new_intent = rng.random(USER_COUNT) < INTENT_CHANGE_PROBABILITY
        self._user_intents[has_new_intent] = rng.choice(
            INTENT_COUNT, has_new_intent.sum(), p=self._intent_probabilities
        )

        # These arrays have one element per search.
        sessions = np.arange(SESSIONS_PER_DAY).repeat(SEARCHES_PER_SESSION)
        search_count = len(sessions)
        users = rng.choice(USER_COUNT, SESSIONS_PER_DAY, p=self._user_probabilities)[sessions]
        session_start_seconds = rng.integers(0, 85_000, SESSIONS_PER_DAY)[sessions]
        seconds = session_start_seconds + np.arange(search_count) % SEARCHES_PER_SESSION * 90
        is_phone = (rng.random(SESSIONS_PER_DAY) < 0.6)[sessions]
        intents = self._user_intents[users]
        departments = intents % DEPARTMENT_COUNT
        query_indices = intents * QUERIES_PER_INTENT + rng.integers(0, QUERIES_PER_INTENT, search_count)
        is_department_query = rng.random(search_count) < DEPARTMENT_QUERY_PROBABILITY
        queries = np.where(
            is_department_query, format_ids("department ", departments), format_ids("search ", query_indices)
        )

        # These arrays have one element per result.
        searches = np.arange(search_count).repeat(RESULTS_PER_SEARCH)
        result_count = len(searches)
        intent_offsets = rng.integers(0, INTENT_COUNT // DEPARTMENT_COUNT, result_count) * DEPARTMENT_COUNT
        department_intents = intent_offsets + departments[searches]
        is_relevant = rng.random(result_count) < RELEVANT_RESULT_PROBABILITY
        result_intents = np.where(is_relevant, intents[searches], department_intents)
        items = self._sample_items(result_intents, INITIAL_ITEM_COUNT + NEW_ITEMS_PER_DAY * (day_index + 1))
        matches_intent = result_intents == intents[searches]
        logits = -3.4 + 2.8 * matches_intent + self._item_logits[items] - 0.3 * is_phone[searches]
        logits -= 0.5 * self._has_low_budget[users[searches]] * (self._item_log_prices[items] - 3)
        columns = {
            "time": pd.Timestamp(dates.to_date(day)) + pd.to_timedelta(seconds[searches], unit="s"),
            "request": format_ids(f"{day}-", searches),
            "session": format_ids("session-", sessions[searches]),
            "user": format_ids("user-", users[searches]),
            "device": np.where(is_phone[searches], "phone", "desktop"),
            "query": queries[searches],
            "item": format_ids("item-", items),
            "clicked": (rng.logistic(size=result_count) < logits).astype(int),
        }
        return pd.DataFrame(columns).drop_duplicates(["request", "item"])

    def _sample_items(self, intents: np.ndarray, available_item_count: int) -> np.ndarray:
        """Draw one available item for each of `intents`, in proportion to the exposure of that intent's items."""
        items = np.argsort(self._item_intents[:available_item_count], kind="stable")
        sorted_intents = self._item_intents[items]
        cumulative_exposures = np.append(0, self._item_exposures[items].cumsum())
        lower_bounds = cumulative_exposures[np.searchsorted(sorted_intents, intents, "left")]
        upper_bounds = cumulative_exposures[np.searchsorted(sorted_intents, intents, "right")]
        draws = self._rng.uniform(lower_bounds, upper_bounds)
        return items[np.searchsorted(cumulative_exposures, draws, "right") - 1]
