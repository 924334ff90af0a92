"""Conditions on a patient's row, such as `age >= 75`, in a small subset of SQL.

A condition comes from a study file or a model file, so it is not trusted. DuckDB parses it, only the constructs
listed here pass, and it runs on a connection that cannot reach files or extensions. None of those constructs
can see another row, so a patient gets the same answer alone and in a batch.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import duckdb
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.tables import match_columns, to_labels, to_numbers

MAX_LENGTH = 10_000

_CLASSES = {"BETWEEN", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION", "OPERATOR", "TYPE"}
_FUNCTIONS = {"+", "-", "*", "/", "abs", "~~", "!~~", "~~*", "!~~*"}  # the last four are the forms of LIKE
_CONNECTIVES = {"CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT"}
_NULL_TESTS = {"OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_ORDERINGS = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN")
_SELECT = "SELECT "
_HELP = (
    "Use column names, numbers, 'text', comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, IS NULL and + - * /, "
    """as in: age >= 75 AND "care setting" = 'ward'."""
)
_Node = dict[str, Any]


@dataclass(frozen=True)
class Condition:
    """A checked condition. Its own text says how each column is read, so the data cannot change its meaning."""

    text: str
    columns: tuple[str, ...]
    number_columns: frozenset[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """A column that meets 'quoted text' is read as text, and any other as numbers."""
        columns: dict[str, str] = {}  # SQL ignores the case of names: keep each one's first spelling
        as_numbers, as_text = set(), set()
        for test in _tests(_syntax_tree(text)):
            nodes = list(_walk(test))
            names = {columns.setdefault(name.lower(), name) for node in nodes for name in node.get("column_names", ())}
            if any(_is_text(node, text) for node in nodes):
                if test["type"].startswith(_ORDERINGS):
                    raise _refusal(text, "it orders text, where '100' comes before '75'; write numbers without quotes")
                as_text |= names
            elif test["type"] not in _NULL_TESTS:
                as_numbers |= names
        if not columns:
            raise _refusal(text, "it names no column")
        if both := as_text & as_numbers:
            raise _refusal(text, f"it uses {min(both)!r} both as text and as a number")
        return cls(text, tuple(columns.values()), frozenset(as_numbers))

    def evaluate(self, frame: pd.DataFrame) -> pd.Series:
        """True, False or NA (a value that decides it is missing) for each row. Text is compared blind to case."""
        cells = match_columns(frame, self.columns)
        typed = {
            name: to_numbers(cells[name]) if name in self.number_columns else to_labels(cells[name]).to_numpy(object)
            for name in self.columns
        }
        declared = [
            duckdb.ColumnExpression(f"c{position}")
            .cast("DOUBLE" if name in self.number_columns else "VARCHAR")
            .alias(name)
            for position, name in enumerate(self.columns)
        ]
        rows = pd.DataFrame({f"c{position}": values for position, values in enumerate(typed.values())})
        try:
            with _sandbox() as connection:
                answer = connection.from_df(rows).select(*declared).select(duckdb.SQLExpression(self.text))
                if str(answer.types[0]) != "BOOLEAN":
                    raise _refusal(self.text, "it is not true or false; compare it with something")
                return answer.df().iloc[:, 0].astype("boolean").set_axis(frame.index)
        except duckdb.Error as error:
            raise _refusal(self.text, str(error).splitlines()[0]) from error


def _sandbox() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "default_collation": "nocase",
            "lock_configuration": True,
        }
    )


def _syntax_tree(text: str) -> _Node:
    if len(text) > MAX_LENGTH:
        raise InputError(f"A condition may have {MAX_LENGTH:,} characters, and this one has {len(text):,}.")
    try:
        duckdb.SQLExpression(text)  # refuses anything but one expression
        with _sandbox() as connection:
            [(tree,)] = connection.execute("SELECT json_serialize_sql(?)", [_SELECT + text]).fetchall()
        [statement] = json.loads(tree)["statements"]
        [root] = statement["node"]["select_list"]
        nodes = list(_walk(root))
    except (duckdb.Error, KeyError, ValueError, RecursionError) as error:
        raise _refusal(text, f"it is not one valid condition ({str(error).splitlines()[0]})") from error
    for node in nodes:
        if node["class"] not in _CLASSES or node.get("function_name", "+") not in _FUNCTIONS:
            raise _refusal(text, f"{node.get('function_name', 'a ' + node['class'].lower())} is not allowed")
        if len(node.get("column_names", ())) > 1:
            raise _refusal(text, "a column's name with a dot in it needs double quotes")
    return root


def _children(value: Any) -> Iterator[_Node]:
    """The nearest expressions inside a piece of the syntax tree."""
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, dict) and "class" in part:
            yield part
        elif isinstance(part, dict | list):
            yield from _children(part)


def _walk(node: _Node) -> Iterator[_Node]:
    yield node
    for child in _children(node):
        yield from _walk(child)


def _tests(node: _Node) -> Iterator[_Node]:
    """The single tests that AND, OR and NOT join."""
    if node["type"] not in _CONNECTIVES:
        yield node
        return
    for child in _children(node):
        yield from _tests(child)


def _is_text(node: _Node, text: str) -> bool:
    # Where a constant starts is stable across DuckDB's versions; how its value is serialised is not.
    return node["class"] == "CONSTANT" and (_SELECT + text).encode()[node["query_location"] :].startswith(b"'")


def _refusal(text: str, reason: str) -> InputError:
    return InputError(f"Cannot use the condition {text!r}: {reason}. {_HELP}")
