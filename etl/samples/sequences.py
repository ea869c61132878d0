"""Point-in-time lookup of users' event histories, by binary search in one sorted array of events."""

import numpy as np
import pandas as pd

from hopline.arrays import mark_run_starts
from hopline.schema.dates import MICROS_PER_SECOND
from hopline.schema.event_types import MAX_EVENT_TYPE_COUNT, UNLISTED_CODE
from hopline.schema.keys import PADDING

SENTINEL_USER_CODE = -2  # differs from the code of every user, and from the -1 of an unknown user


class UserSequenceIndex:
    """The events of one node type, sorted by user and time. All times are microseconds since the epoch.

    The constructor takes one array element per event, and ignores events whose node key is `PADDING`. Events
    are ordered and selected by their `end_times`, and their ages are measured from their logged `times`. Of two
    simultaneous events on one node, that with the greater of the `type_codes` is the newer.
    """

    def __init__(
        self,
        user_keys: np.ndarray,
        times: np.ndarray,
        end_times: np.ndarray,
        node_keys: np.ndarray,
        tiebreaks: np.ndarray,
        type_codes: np.ndarray | None = None,
    ) -> None:
        has_node = node_keys != PADDING
        user_codes, distinct_users = pd.factorize(user_keys[has_node])
        self._user_index = pd.Index(distinct_users)
        self._distinct_times, time_ranks = np.unique(end_times[has_node], return_inverse=True)
        sort_keys = self._compute_sort_keys(user_codes, time_ranks)
        type_codes = None if type_codes is None else type_codes[has_node]
        order = _argsort_events(sort_keys, tiebreaks[has_node], type_codes)
        self._sort_keys = sort_keys[order]
        # A sentinel event at index 0 keeps every index valid, even if there are no events. It also offsets the arrays
        # by one, so an insertion point in `_sort_keys` is the index of the preceding event.
        self._user_codes = np.append(SENTINEL_USER_CODE, user_codes[order])
        self._times = np.append(0, times[has_node][order])
        self._node_keys = np.append(PADDING, node_keys[has_node][order])
        self._type_codes = None if type_codes is None else np.insert(type_codes[order], 0, UNLISTED_CODE)
        # Consecutive events of one type on one node form a run, which a history lists at its newest visible event.
        is_run_start = mark_run_starts(self._user_codes, self._node_keys)
        if self._type_codes is not None:
            is_run_start |= mark_run_starts(self._type_codes)
        self._run_indices = np.cumsum(is_run_start) - 1
        self._run_ends = np.flatnonzero(np.append(is_run_start[1:], True))

    def get_sequences_as_of(
        self, user_keys: np.ndarray, times: np.ndarray, cutoffs: np.ndarray, earliest_time: int, length: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Look up, for each user, request time and cutoff, the events in [`earliest_time`, cutoff).

        Return their node keys, their ages in seconds and their type codes. All have the shape (len(`user_keys`),
        `length`), are ordered newest first, and are padded with zeros.
        """
        user_codes = self._user_index.get_indexer(user_keys)
        cutoff_ranks = np.searchsorted(self._distinct_times, cutoffs)
        newest_events = np.searchsorted(self._sort_keys, self._compute_sort_keys(user_codes, cutoff_ranks))
        run_indices = self._run_indices[newest_events][:, None] - np.arange(length)
        event_indices = self._run_ends[np.maximum(run_indices, 0)]
        event_indices[:, 0] = newest_events
        event_times = self._times[event_indices]
        is_valid = (self._user_codes[event_indices] == user_codes[:, None]) & (event_times >= earliest_time)
        ages = (times[:, None] - event_times) // MICROS_PER_SECOND
        codes = (
            np.zeros(ages.shape, np.int8) if self._type_codes is None else self._type_codes[event_indices] * is_valid
        )
        return self._node_keys[event_indices] * is_valid, (ages * is_valid).astype(np.int32), codes

    def _compute_sort_keys(self, user_codes: np.ndarray, time_ranks: np.ndarray) -> np.ndarray:
        """Return integers that sort by user and then by time."""
        return user_codes * (len(self._distinct_times) + 1) + time_ranks


def _argsort_events(sort_keys: np.ndarray, tiebreaks: np.ndarray, type_codes: np.ndarray | None) -> np.ndarray:
    """Order events by ascending sort key and then by descending tiebreak, because histories are read backward."""
    # Sorting the ranks as one integer is faster than `np.lexsort`.
    key_ranks = np.unique(sort_keys, return_inverse=True)[1]
    tiebreak_ranks, distinct_tiebreaks = pd.factorize(~tiebreaks, sort=True)
    ranks = key_ranks * len(distinct_tiebreaks) + tiebreak_ranks
    return np.argsort(ranks if type_codes is None else ranks * (MAX_EVENT_TYPE_COUNT + 1) + type_codes)
