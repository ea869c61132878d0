"""Infer a column's role or feature kind from its name and a sample of its values."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from hopline.config.source import normalize_column_name
from hopline.config.sources import FeatureKind
from hopline.etl.sources.number_formats import list_possible_decimal_marks
from hopline.schema.keys import MISSING_VALUES

MIN_VECTOR_SIZE = 4
ID_SUFFIX = "(?:id|uuid|guid|no|nr|num|number|code|key|hash)"
# For each role, the column names that suggest it, most likely first. Only a name's letters and digits are matched.
ROLE_NAME_PATTERNS = {
    "click_time": ["click(ed)?(time|timestamp|ts|at)"],
    "label": ["label|(is|has|was)?(click|clicked|clk)", "y|target|(is|has)?(converted|conversion|purchased)"],
    "passenger": [f"(passenger|travell?er){ID_SUFFIX}?"],
    "buyer": [f"(buyer|purchaser|booker){ID_SUFFIX}?"],
    "user": [
        f"user{ID_SUFFIX}?|uid",
        f"(customer|cust|household|member|visitor|shopper|client|account|cookie|buyer){ID_SUFFIX}?|username",
    ],
    "item": [
        f"(item|product|sku|article|goods){ID_SUFFIX}?|iid|asin",
        f"(ad|movie|video|song|track|artist|book|listing|offer|content){ID_SUFFIX}?|stock{ID_SUFFIX}",
        f"(adgroup|creative){ID_SUFFIX}?",
    ],
    "query": [
        f"(search)?query({ID_SUFFIX}|text|string)?|q",
        f"search(term|text|string)?|(search)?(keyword|tag){ID_SUFFIX}?",
    ],
    "request": [f"(request|req|pv|pageview){ID_SUFFIX}?|search{ID_SUFFIX}"],
    "session": [f"(session|visit){ID_SUFFIX}?", f"(basket|cart|invoice|order|receipt|transaction){ID_SUFFIX}?"],
    "order": [f"(order|booking|reservation){ID_SUFFIX}?|pnr"],
    "src": [f"(src|source|from|follower)(user)?{ID_SUFFIX}?"],
    "dst": [f"(dst|dest|destination|target|to|friend|followee)(user)?{ID_SUFFIX}?"],
}
TIME_NAME_PATTERNS = [
    "(event|log|request|impression|show|order|invoice|transaction)?(time|timestamp|ts|datetime)|(created|shown)at",
    ".*(time|timestamp|ts|date|day|dt|hour|edat|nat)",
]
TITLE_NAME_PATTERNS = [
    "title",
    "(item|product|article|movie|video|song|track|book|hotel|listing)?(title|name|headline)",
    "(item|product)?(description|desc)",
]
LABEL_VALUE_PATTERN = r"-?\d+([.,]0)?|true|false|t|f|yes|no|y|n"
# Words in a column's name that mark its numbers as counts, and last words that mark them as codes.
COUNT_WORD_PATTERN = r"(click|clk|view|impression|purchase|sale|total|count|cnt)s?|clicked|orders|sold|pv|ctr"
CODE_WORD_PATTERN = "category|cat|brand|department|dept|genre|class|group|segment|gender|sex|country|region|city|color"
MAX_LABEL_VALUES = 10  # ratings and counts qualify too, so that ingestion reports them as invalid labels
MAX_CATEGORY_CODES = 50  # integers with at most this many distinct values are treated as categories


def is_role_name(name: str) -> bool:
    pattern_lists = (*ROLE_NAME_PATTERNS.values(), TIME_NAME_PATTERNS[:1])
    return any(find_matching_pattern(name, patterns) is not None for patterns in pattern_lists)


def find_matching_pattern(name: str, patterns: Sequence[str]) -> int | None:
    """Return the index of the first pattern that the column name matches."""
    alphanumeric_name = re.sub(r"[\W_]", "", name.casefold())
    return next((index for index, pattern in enumerate(patterns) if re.fullmatch(pattern, alphanumeric_name)), None)


def infer_roles(sample: pd.DataFrame, user_columns: Mapping[str, str]) -> dict[str, str]:
    """Return the most likely column for each role of any kind of source. One column may be chosen for two roles.

    `user_columns` has the columns that the user has named, by role, which take precedence.
    """
    names = {normalize_column_name(name): name for name in sample}
    explicit_roles = {
        role: name for role, column in user_columns.items() if (name := names.get(normalize_column_name(column)))
    }
    inferred_roles = {}
    for role, patterns in ROLE_NAME_PATTERNS.items():
        ranks = {name: rank for name in sample if (rank := find_matching_pattern(name, patterns)) is not None}
        candidates = [
            name
            for name in ranks
            if name not in explicit_roles.values() and (role != "label" or _is_label(sample[name]))
        ]
        if candidates:
            inferred_roles[role] = min(candidates, key=ranks.__getitem__)
    return inferred_roles | explicit_roles


def infer_title_column(sample: pd.DataFrame) -> str | None:
    """Return the column of text that most likely names each row's node."""
    ranks = {name: find_matching_pattern(name, TITLE_NAME_PATTERNS) for name in sample}
    matches = sorted((rank, name) for name, rank in ranks.items() if rank is not None)
    return next((name for _, name in matches if sample[name].str.contains(r"[^\W\d_]", na=False).any()), None)


def infer_feature_kind(column: pd.Series) -> FeatureKind:
    values = _list_present_values(column)
    if values.str.contains("|", regex=False).any():
        return "categories"
    if _is_id_name(column.name) or not _are_numbers(values):
        return "category"
    has_fractions = values.str.contains(r"[.,]0*[1-9]").any()
    return "number" if len(values) > MAX_CATEGORY_CODES or has_fractions else "category"


def is_vector(column: pd.Series) -> bool:
    """Return whether the first values of the column are lists of numbers with fractions, all of one size."""
    values = _list_present_values(column).head(20).str.strip("[](){}| ")
    elements = values[values != ""].str.split(r"[\s,;|]+", regex=True)
    numbers = pd.to_numeric(elements.explode(), "coerce")
    sizes = elements.map(len)
    return bool(
        sizes.nunique() == 1 and sizes.min() >= MIN_VECTOR_SIZE and numbers.notna().all() and (numbers % 1).any()
    )


def is_quantity(column: pd.Series) -> bool:
    """Return whether the column has numbers, however few distinct ones, that its name does not mark as codes."""
    words = _split_words(column.name)
    is_code = _is_id_name(column.name) or any(re.fullmatch(CODE_WORD_PATTERN, word) for word in words[-1:])
    is_count = any(re.fullmatch(COUNT_WORD_PATTERN, word) for word in words)
    return (is_count or not is_code) and _are_numbers(_list_present_values(column))


def _list_present_values(column: pd.Series) -> pd.Series:
    values = pd.Series(column.dropna().unique(), dtype=str)
    return values[~values.str.lower().isin(MISSING_VALUES)]


def _are_numbers(values: pd.Series) -> bool:
    """Return whether `values` are all numbers. One with a leading zero is a code."""
    return not values.empty and not values.str.match(r"0\d").any() and all(map(list_possible_decimal_marks, values))


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


def _is_id_name(name: str) -> bool:
    return any(re.fullmatch(f"{ID_SUFFIX}|zip|type", word) for word in _split_words(name)[-1:]) or is_role_name(name)


def _is_label(column: pd.Series) -> bool:
    values = column.dropna().str.lower()
    return values.nunique() <= MAX_LABEL_VALUES and values.str.fullmatch(LABEL_VALUE_PATTERN).mean() > 0.9
