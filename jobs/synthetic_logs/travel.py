"""Generate logs by simulating the ticket sales of a railway and the ads in its app.

Families travel together, usually on tickets that one member buys, and sometimes with a second family. Commuters travel
with an unrelated colleague, and resellers buy tickets for strangers. The click probability of an ad depends on the
family, on the age group and, for some ads, on whether the family has children. Families are latent: no log contains
them, and no label depends on a graph or on earlier clicks.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from hopline.jobs.synthetic_logs.common import LAST_DAY, format_ids, normalize_weights
from hopline.schema import dates

TICKET_DAY_COUNT = 380
AD_DAY_COUNT = 40
FAMILY_COUNT = 9000
COMMUTER_COUNT = 300
RESELLER_COUNT = 8
TOWN_COUNT = 30
FAMILY_SIZE_PROBABILITIES = {1: 0.15, 2: 0.25, 3: 0.25, 4: 0.22, 5: 0.13}
FAMILY_ORDERS_PER_YEAR = 5
JOINT_TRIP_PROBABILITY = 0.02  # that the family with the next index joins a trip
COMMUTER_ORDERS_PER_YEAR = 60
RESELLER_ORDERS_PER_YEAR = 400
# Group orders are too large to imply that their passengers know each other.
GROUP_ORDER_COUNT = 3
GROUP_ORDER_SIZE = 120
AGE_GROUPS = np.array(["child", "young", "middle", "old"])
AD_COUNT = 24
FAVORITE_ADS_PER_FAMILY = 3
PARENT_AD_COUNT = 6  # the ads that appeal to families with children
REQUESTS_PER_DAY = 6000
ADS_PER_REQUEST = 4

Order = tuple[int, np.ndarray | list[int]]  # the user indices of the buyer and of the passengers


def write_logs(output_directory: Path, rng: np.random.Generator) -> None:
    simulator = TravelSimulator(rng)
    users = simulator.build_user_table()
    users.to_csv(output_directory / "users.csv", index=False)
    tickets = simulator.simulate_tickets()
    tickets.to_parquet(output_directory / "tickets.parquet", index=False)
    # The control dataset has the same orders, but with a random permutation applied to the user ids.
    permuted_ids = dict(zip(users["user"], rng.permutation(users["user"]), strict=True))
    shuffled_tickets = tickets.assign(
        buyer=tickets["buyer"].map(permuted_ids), passenger=tickets["passenger"].map(permuted_ids)
    )
    shuffled_tickets.to_parquet(output_directory / "shuffled-tickets.parquet", index=False)
    impression_directory = output_directory / "impressions"
    impression_directory.mkdir()
    for day in dates.list_preceding_days([dates.add_days(LAST_DAY, 1)], AD_DAY_COUNT):
        simulator.simulate_impressions(day).to_parquet(impression_directory / f"{day}.parquet", index=False)


class TravelSimulator:
    """The latent state of the families and users. The logs depend on the order of the draws from `rng`."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        family_sizes = rng.choice(
            list(FAMILY_SIZE_PROBABILITIES), FAMILY_COUNT, p=list(FAMILY_SIZE_PROBABILITIES.values())
        )
        families = np.arange(FAMILY_COUNT).repeat(family_sizes)  # by user
        user_count = len(families)
        self._first_members = np.cumsum(family_sizes) - family_sizes
        self._family_members = np.split(np.arange(user_count), self._first_members[1:])
        # The first two members of a family are always adults.
        member_indices = np.arange(user_count) - self._first_members[families]
        is_child = (member_indices >= 2) & (rng.random(FAMILY_COUNT) < 0.6)[families]
        self._age_groups = np.where(is_child, 0, rng.integers(1, len(AGE_GROUPS), user_count))
        self._towns = rng.integers(0, TOWN_COUNT, FAMILY_COUNT)[families]
        self._adults = np.flatnonzero(~is_child)
        self._adult_probabilities = normalize_weights(rng.lognormal(0, 0.9, len(self._adults)))

        family_logits = 2.2 * (rng.random((FAMILY_COUNT, AD_COUNT)).argsort(1) < FAVORITE_ADS_PER_FAMILY)
        has_children = np.bincount(families, is_child) > 0
        family_logits[:, :PARENT_AD_COUNT] += 1.0 * has_children[:, None]
        age_logits = rng.normal(0, 0.3, (len(AGE_GROUPS), AD_COUNT))
        user_logits = rng.normal(0, 0.4, (user_count, 1))
        ad_logits = rng.normal(0, 0.3, AD_COUNT)
        # The shape is (user_count, AD_COUNT).
        self._click_logits = -3.2 + ad_logits + family_logits[families] + age_logits[self._age_groups] + user_logits

    def build_user_table(self) -> pd.DataFrame:
        columns = {
            "user": format_ids("user-", np.arange(len(self._age_groups))),
            "age": AGE_GROUPS[self._age_groups],
            "town": format_ids("town-", self._towns),
        }
        return pd.DataFrame(columns)

    def simulate_tickets(self) -> pd.DataFrame:
        """Return one row per passenger of each order, for the `TICKET_DAY_COUNT` days that end with `LAST_DAY`."""
        year_count = TICKET_DAY_COUNT / 365
        orders = self._simulate_family_orders(year_count) + self._simulate_non_family_orders(year_count)
        buyers, passenger_lists = zip(*orders, strict=True)
        order_indices = np.arange(len(orders)).repeat(list(map(len, passenger_lists)))
        age_seconds = self._rng.integers(1, TICKET_DAY_COUNT * dates.SECONDS_PER_DAY, len(orders))[order_indices]
        columns = {
            "time": _get_day_start(dates.add_days(LAST_DAY, 1)) - pd.to_timedelta(age_seconds, unit="s"),
            "order": format_ids("order-", order_indices),
            "buyer": format_ids("user-", np.array(buyers)[order_indices]),
            "passenger": format_ids("user-", np.concatenate(passenger_lists)),
        }
        return pd.DataFrame(columns).sort_values("time")

    def simulate_impressions(self, day: int) -> pd.DataFrame:
        """Return one row per ad impression of `day`."""
        rng = self._rng
        requests = np.arange(REQUESTS_PER_DAY).repeat(ADS_PER_REQUEST)
        users = rng.choice(self._adults, REQUESTS_PER_DAY, p=self._adult_probabilities)[requests]
        ads = rng.random((REQUESTS_PER_DAY, AD_COUNT)).argsort(1)[:, :ADS_PER_REQUEST].ravel()
        seconds = rng.integers(0, dates.SECONDS_PER_DAY, REQUESTS_PER_DAY)[requests]
        columns = {
            "time": _get_day_start(day) + pd.to_timedelta(seconds, unit="s"),
            "request": format_ids(f"{day}-", requests),
            "user": format_ids("user-", users),
            "ad": format_ids("ad-", ads),
            "clicked": (rng.logistic(size=len(ads)) < self._click_logits[users, ads]).astype(int),
        }
        return pd.DataFrame(columns)

    def _simulate_family_orders(self, year_count: float) -> list[Order]:
        rng = self._rng
        orders: list[Order] = []
        for family in np.arange(FAMILY_COUNT).repeat(rng.poisson(FAMILY_ORDERS_PER_YEAR * year_count, FAMILY_COUNT)):
            family_count = 2 if rng.random() < JOINT_TRIP_PROBABILITY else 1
            members = np.concatenate(self._family_members[family : family + family_count])
            passengers = members[rng.random(len(members)) < 0.7]
            adults = members[self._age_groups[members] > 0]
            # The buyer is not necessarily a passenger.
            buyer = self._first_members[family] if rng.random() < 0.7 else rng.choice(adults)
            orders.append((buyer, passengers if len(passengers) else [buyer]))
        return orders

    def _simulate_non_family_orders(self, year_count: float) -> list[Order]:
        """Return the orders of commuter pairs, the orders of resellers, and the group orders."""
        rng = self._rng
        orders: list[Order] = []
        buyers = rng.choice(self._adults, COMMUTER_COUNT + RESELLER_COUNT, replace=False)
        commuters, resellers = np.split(buyers, [COMMUTER_COUNT])
        for pair in commuters.reshape(-1, 2).repeat(round(COMMUTER_ORDERS_PER_YEAR * year_count), 0):
            orders.append((rng.choice(pair), pair))
        for reseller in resellers.repeat(round(RESELLER_ORDERS_PER_YEAR * year_count)):
            passengers = [rng.choice(self._adults)]
            if rng.random() < 0.3:
                passengers.append(reseller)
            orders.append((reseller, passengers))
        for reseller in resellers[:GROUP_ORDER_COUNT]:
            orders.append((reseller, rng.choice(self._adults, GROUP_ORDER_SIZE, replace=False)))
        return orders


def _get_day_start(day: int) -> pd.Timestamp:
    return pd.Timestamp(dates.to_date(day))
