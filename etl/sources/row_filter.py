"""Analyze a source's `where` condition, so that it works on text files, in which every column is a string."""

from collections.abc import Iterator

import sqlglot
from sqlglot import exp

from hopline.config.source import normalize_column_name
from hopline.errors import InputError

ORDERING_OPERATORS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
ARITHMETIC_OPERATORS = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs)


def find_numeric_columns(source_name: str, where: str) -> set[str]:
    """Return the normalized names of the columns that the condition `where` uses as numbers.

    These columns must be parsed first. On strings, `price > 0` would fail for 0.85, and `price > cost` would order 9
    after 10.
    """
    columns = _parse_columns(source_name, where)
    return {normalize_column_name(column.name) for column in columns if _is_used_as_number(column)}


def find_columns(source_name: str, where: str) -> list[str]:
    """Return the names of the columns that the condition `where` uses."""
    return [column.name for column in _parse_columns(source_name, where)]


def _parse_columns(source_name: str, where: str) -> Iterator[exp.Column]:
    try:
        return sqlglot.parse_one(where, dialect="spark").find_all(exp.Column)
    except sqlglot.errors.SqlglotError:
        raise InputError(f"sources.{source_name}.where is not a Spark SQL condition: {where}") from None


def _is_used_as_number(column: exp.Column) -> bool:
    operation = column.parent
    operands = list(operation.iter_expressions()) if operation else []
    if isinstance(operation, ARITHMETIC_OPERATORS):
        return not operation.find(exp.Interval)
    if isinstance(operation, ORDERING_OPERATORS) and all(isinstance(operand, exp.Column) for operand in operands):
        return True
    has_numeric_operand = any(operand.is_number or isinstance(operand, ARITHMETIC_OPERATORS) for operand in operands)
    return isinstance(operation, exp.Predicate) and has_numeric_operand
