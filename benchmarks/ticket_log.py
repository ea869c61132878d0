"""Generate tickets for timing. Households of five travel with skewed frequencies, occasionally with strangers."""

from pathlib import Path

import numpy as np
import pandas as pd

HOUSEHOLD_SIZE = 5
STRANGER_FRACTION = 0.03


def generate_tickets(day: pd.Timestamp, ticket_count: int, user_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return one day's tickets. The first member of a household buys all of its orders."""
    order_sizes = rng.choice([1, 2, 3, 4, 5], ticket_count, p=[0.5, 0.25, 0.12, 0.08, 0.05])
    orders = np.arange(ticket_count).repeat(order_sizes)[:ticket_count]
    households = (rng.random(ticket_count) ** 2 * (user_count // HOUSEHOLD_SIZE)).astype(int)[orders]
    buyers = households * HOUSEHOLD_SIZE
    member_indices = (rng.integers(0, HOUSEHOLD_SIZE, ticket_count)[orders] + np.arange(ticket_count)) % HOUSEHOLD_SIZE
    is_stranger = rng.random(ticket_count) < STRANGER_FRACTION
    passengers = np.where(is_stranger, rng.integers(0, user_count, ticket_count), buyers + member_indices)
    return _build_ticket_frame(day, rng, f"{day:%Y%m%d}-", orders, buyers, passengers)


def generate_outlier_tickets(day: pd.Timestamp, user_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return one order with 50,000 passengers, and one buyer's 500,000 orders, each for a different passenger."""
    passengers = rng.choice(user_count, 50_000, replace=False)
    customers = rng.choice(user_count, 500_000, replace=False)
    large_order = _build_ticket_frame(
        day, rng, "crowd-", np.zeros_like(passengers), np.full_like(passengers, -1), passengers
    )
    reseller_orders = _build_ticket_frame(
        day, rng, "sale-", np.arange(len(customers)), np.full_like(customers, -2), customers
    )
    return pd.concat([large_order, reseller_orders])


def write_tickets(output_directory: Path, name: str, tickets: pd.DataFrame) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    output_file = output_directory / f"{name}.parquet"
    tickets.to_parquet(output_file, index=False, coerce_timestamps="us", row_group_size=250_000)


def _build_ticket_frame(
    day: pd.Timestamp,
    rng: np.random.Generator,
    order_prefix: str,
    orders: np.ndarray,
    buyers: np.ndarray,
    passengers: np.ndarray,
) -> pd.DataFrame:
    """Format the indices as ids, and give each order a random time on `day`."""
    return pd.DataFrame(
        {
            "time": day + pd.to_timedelta(rng.integers(0, 86_400, orders.max() + 1)[orders], unit="s"),
            "order": order_prefix + pd.Series(orders).astype(str),
            "buyer": "u" + pd.Series(buyers).astype(str),
            "passenger": "u" + pd.Series(passengers).astype(str),
        }
    )
