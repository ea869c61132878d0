"""Compare the shares of one day's inputs with those of the days that a model was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from math import sqrt
from statistics import median

from hopline.schema import dates

MIN_Z_SCORE = 4  # A smaller shortfall, in Poisson standard deviations, can be sampling noise.
# A small share varies much from day to day, and so does the share of anonymous rows, so their thresholds are lower.
SMALL_SHARE = 0.2
VOLATILE_SHARE_FACTOR = 0.2
MIN_KNOWN_SHARE = 0.5  # Ids that are expected to be known less often, such as news articles, are not checked.


class ShareKind(StrEnum):
    """What a share counts. The values are stored in model version tags."""

    FILLED = "filled"  # the rows in which a log's column is not null
    MATCHED = "matched"  # the ids of a log that also occur in the requests of the same day
    CLICKED = "clicked"  # the candidates whose label is 1
    PRESENT = "present"  # the candidates, users or contexts that have a value for a feature
    KNOWN = "known"  # the ids or category values that are in the model's vocabulary
    LISTED = "listed"  # the nodes that have a neighbor list in a relation
    POPULAR = "popular"  # the candidates that have events in the graph's window


DESCRIPTIONS = {
    ShareKind.FILLED: "sources.{subject} has a value in {share} of the rows",
    ShareKind.MATCHED: "{share} of the ids in sources.{subject} occur in the requests",
    ShareKind.CLICKED: "{share} of the candidates in sources.{subject} are clicked",
    ShareKind.PRESENT: "the feature {subject} has a value for {share} of the samples",
    ShareKind.KNOWN: "the model knows {share} of the values of {subject}",
    ShareKind.LISTED: "{share} of the requests' nodes have a neighbor list in {subject}",
    ShareKind.POPULAR: "{share} of the candidates occur in the graph of the {subject}",
}
ShareKey = tuple[ShareKind, str]  # the kind, and the column, feature or relation that is measured


@dataclass(frozen=True)
class Share:
    value: float
    sample_size: int  # the number of independent observations, such as distinct users


@dataclass(frozen=True)
class InputBaseline:
    """The shares of the days that a model was trained and validated on."""

    shares_by_day: Mapping[int, Mapping[ShareKey, float]]

    def list_failures(
        self, shares: Mapping[ShareKey, Share], day: int, min_coverage: float, window_fill: float
    ) -> list[str]:
        """Describe each of the `shares` of `day` that is below `min_coverage` of its expected value.

        `window_fill` is the fraction of the graph's window that has requests. It scales the expected graph shares,
        because the graph is smaller after a closure.
        """
        failures = []
        for key, share in shares.items():
            expected = self._get_expected_share(key, day)
            if key[0] in (ShareKind.LISTED, ShareKind.POPULAR):
                expected *= window_fill
            if _is_too_low(key[0], share, expected, min_coverage):
                failures.append(_describe_share(key, share.value, self._get_usual_share(key)))
        return failures

    def list_degradations(
        self, other: "InputBaseline", shares: Mapping[ShareKey, Share], min_coverage: float
    ) -> list[str]:
        """Describe each usual share of `other` that is too low. `shares` supplies the sample sizes.

        Shares that depend on a model's settings or vocabulary are not comparable, and are skipped.
        """
        failures = []
        for key, share in shares.items():
            if key[0] in (ShareKind.FILLED, ShareKind.MATCHED, ShareKind.PRESENT) and other._get_history(key):
                other_share, usual = other._get_usual_share(key), self._get_usual_share(key)
                if _is_too_low(key[0], Share(other_share, share.sample_size), usual, min_coverage):
                    failures.append(_describe_share(key, other_share, usual))
        return failures

    def _get_history(self, key: ShareKey) -> dict[int, float]:
        return {day: shares[key] for day, shares in sorted(self.shares_by_day.items()) if key in shares}

    def _get_usual_share(self, key: ShareKey) -> float:
        return median(self._get_history(key).values() or [0])

    def _get_expected_share(self, key: ShareKey, day: int) -> float:
        """Return the usual share, or the share of the same weekday if that is lower.

        A vocabulary ages, so a known share instead continues its steepest decline toward the last baseline day.
        """
        history = {
            (dates.to_date(day) - dates.to_date(past)).days: share for past, share in self._get_history(key).items()
        }
        if key[0] != ShareKind.KNOWN or not history:
            return min([self._get_usual_share(key), *(share for age, share in history.items() if age % 7 == 0)])
        last_age, last_share = history.popitem()
        daily_decline = max([0, *((share - last_share) / (age - last_age) for age, share in history.items())])
        expected = last_share - daily_decline * last_age
        return expected if expected >= MIN_KNOWN_SHARE else 0


def _is_too_low(kind: ShareKind, share: Share, expected: float, min_coverage: float) -> bool:
    is_volatile = expected < SMALL_SHARE or kind == ShareKind.FILLED
    threshold = min_coverage * expected * (VOLATILE_SHARE_FACTOR if is_volatile else 1)
    shortfall = (expected - share.value) * share.sample_size
    return share.value < threshold and shortfall > MIN_Z_SCORE * sqrt(expected * share.sample_size)


def _describe_share(key: ShareKey, share: float, usual_share: float) -> str:
    kind, subject = key
    return DESCRIPTIONS[kind].format(subject=subject, share=f"{share:.1%}") + f", against a usual {usual_share:.1%}"
