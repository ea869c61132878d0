"""Sample a group's rows with the reader that every job uses, and infer the column and format of their times."""

import re
from collections.abc import Sequence
from functools import reduce

import pandas as pd
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.config.source import Source
from hopline.errors import InputError
from hopline.etl.parsing import timestamps
from hopline.etl.parsing.column_resolver import ColumnResolver
from hopline.etl.parsing.values import parse_text
from hopline.etl.sources.line_limit import check_line_lengths
from hopline.etl.sources.listing import list_path
from hopline.etl.sources.readers import RawRows, read_source_files, select_column
from hopline.jobs.init.column_inference import ROLE_NAME_PATTERNS, TIME_NAME_PATTERNS, find_matching_pattern

SAMPLE_ROW_COUNT = 10_000
TIME_SAMPLE_COUNT = 200
MIN_PARSED_SHARE = 0.9  # of a column's values, for it to be treated as a time column
EIGHT_DIGIT_FORMATS = ["yyMMddHH", "yyyyMMdd", "ddMMyyyy", "MMddyyyy"]


class RowSample:
    """`rows` has the source's first rows, as text."""

    def __init__(self, spark: SparkSession, source: Source) -> None:
        self._spark, self._source = spark, source
        listing = list_path(source.path, "init", source.format)
        files = list(listing.file_fingerprints)
        check_line_lengths(spark, listing, files)
        self._raw_frames = list(read_source_files(spark, source, listing, files))
        self.rows = _take_text_rows(self._raw_frames[0])

    def infer_time_column(self, user_column: str | None) -> tuple[str, str | None] | None:
        """Return the time column, if there is one, and the `time_format` that it needs."""
        for name in [user_column] if user_column else self._list_time_candidates():
            if not (values := self.rows[name].dropna().tolist()):
                continue
            user_format = self._source.time_format
            formats = [user_format] if user_format else _list_possible_formats(values[len(values) // 2])
            # A later day may be the only one that tells several formats apart.
            frame = self._read_distinct_values(name) if len(formats) > 1 else self._create_value_frame(values)
            shares = _compute_parsed_shares(frame, formats)
            best_share = max(shares.values())
            best_formats = [time_format for time_format in formats if shares[time_format] == best_share]
            if best_share >= MIN_PARSED_SHARE and len(best_formats) > 1:
                raise InputError(
                    f"{self._source.path}: '{name}' has times such as {values[0]}, which could be "
                    f"{' or '.join(map(str, best_formats))}; say which, as with --set 'time_format={best_formats[0]}'"
                )
            if best_share >= MIN_PARSED_SHARE or user_column:
                return name, best_formats[0]
        return None

    def _list_time_candidates(self) -> list[str]:
        """Return the columns that may be times, most likely first: by name, and then by number of distinct values."""
        ranks = {}
        for name, column in self.rows.items():
            date_patterns = timestamps.YEAR_FIRST_PATTERN, timestamps.YEAR_LAST_PATTERN
            has_dates = any(re.match(pattern, value) for value in column[:50] if value for pattern in date_patterns)
            rank = find_matching_pattern(name, [*TIME_NAME_PATTERNS, ".*"] if has_dates else TIME_NAME_PATTERNS)
            if rank is not None and find_matching_pattern(name, ROLE_NAME_PATTERNS["click_time"]) is None:
                ranks[name] = rank, -column.nunique()
        return sorted(ranks, key=ranks.__getitem__)

    def _read_distinct_values(self, name: str) -> DataFrame:
        def select_values(raw_rows: RawRows) -> DataFrame:
            resolver = ColumnResolver(raw_rows)
            text = resolver.get_text(resolver.find_column(name))
            return resolver.build_frame().where(~raw_rows.is_filler).select(text.alias("value"))

        return reduce(DataFrame.union, map(select_values, self._raw_frames)).dropna().distinct()

    def _create_value_frame(self, values: list[str]) -> DataFrame:
        return self._spark.createDataFrame(pd.DataFrame({"value": values[:: 1 + len(values) // TIME_SAMPLE_COUNT]}))


def _take_text_rows(raw_rows: RawRows) -> pd.DataFrame:
    """Return the first rows as text. A list has a | before each element, and an object column is left out."""
    types = {column.name: column.dataType for column in raw_rows.frame.schema}

    def to_text(name: str) -> Column:
        if isinstance(types[name], T.ArrayType):
            return F.concat(F.lit("|"), F.array_join(select_column(name).cast("array<string>"), "|"))
        return parse_text(select_column(name), types[name])

    names = [name for name in raw_rows.columns if not isinstance(types[name], T.MapType | T.StructType)]
    rows = raw_rows.frame.where(~raw_rows.is_filler & raw_rows.unparsed.isNull()).select(*map(to_text, names))
    return pd.DataFrame(rows.take(SAMPLE_ROW_COUNT), columns=names, dtype=object)


def _list_possible_formats(value: str) -> list[str | None]:
    """Return the time formats that `value` may have. None stands for the spellings that need no `time_format`."""
    if re.match(timestamps.EIGHT_DIGITS_PATTERN, value):
        return list(EIGHT_DIGIT_FORMATS)
    if not (match := re.match(timestamps.YEAR_LAST_PATTERN, value)):
        return [None]
    separator, year = match[1], "y" * len(match[2])
    field_orders = [("d", "M", year), ("M", "d", year)]
    if year == "yy":
        field_orders.append((year, "M", "d"))
    time_of_day = "[ h:mm[:ss] a]" if value.upper().endswith("M") else "[ H:mm[:ss]]"
    return [separator.join(order) + time_of_day for order in field_orders]


def _compute_parsed_shares(values: DataFrame, formats: Sequence[str | None]) -> dict[str | None, float]:
    """Return the share of `values` that each format parses as a plausible time."""
    times = (timestamps.parse_timestamp(F.col("value"), T.StringType(), time_format) for time_format in formats)
    shares = values.agg(*(F.count_if(timestamps.is_plausible_time(time)) / F.count("*") for time in times))
    return dict(zip(formats, shares.collect()[0], strict=True))
