"""Conditions on a patient's row, such as `age >= 75`, in a small subset of SQL.

A condition comes from a study file or a model file, so it is not trusted. DuckDB parses it, only the constructs
listed here pass, and it runs on a connection that cannot reach files or extensions. None of those constructs
can see another row, so a patient gets the same answer alone and in a batch.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

import duckdb
import numpy as np
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.tables import match_columns, to_numbers
from phenorisk.tables.cells import factorize, holds_numbers
from phenorisk.tables.offline import OFFLINE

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
_ANSWERS = {"yes": "1", "y": "1", "true": "1", "no": "0", "n": "0", "false": "0"}
_Node = dict[str, Any]


@dataclass(frozen=True)
class Condition:
    """A checked condition. Its own text says how each column is read, so the data cannot change its meaning."""

    text: str
    columns: tuple[str, ...]
    number_columns: frozenset[str]
    quoted: frozenset[tuple[str, str]] = frozenset()
    """Each column with each text that it meets, in lower case."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """A column that meets 'quoted text' is read as text, and any other as numbers."""
        columns: dict[str, str] = {}  # SQL ignores the case of names: keep each one's first spelling
        as_numbers, quoted = set(), set()
        for test in _tests(_syntax_tree(text)):
            nodes = list(_walk(test))
            names = {columns.setdefault(name.lower(), name) for node in nodes for name in node.get("column_names", ())}
            if words := {match[1].decode().lower() for node in nodes if (match := _quoted(node, text))}:
                if test["type"].startswith(_ORDERINGS):
                    raise _refusal(text, "it orders text, where '100' comes before '75'; write numbers without quotes")
                quoted |= {(name, word) for name in names for word in words}
            elif test["type"] not in _NULL_TESTS:
                as_numbers |= names
        if not columns:
            raise _refusal(text, "it names no column")
        if both := {name for name, _ in quoted} & as_numbers:
            raise _refusal(text, f"it uses {min(both)!r} both as text and as a number")
        return cls(text, tuple(columns.values()), frozenset(as_numbers), frozenset(quoted))

    def evaluate(self, frame: pd.DataFrame) -> pd.Series:
        """True, False or NA (a value that decides it is missing) for each row. Text is compared blind to case."""
        cells = match_columns(frame, self.columns)
        typed = {
            name: _as_numbers(cells[name])
            if name in self.number_columns
            else _as_text(cells[name], sorted(word for column, word in self.quoted if column == name))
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


def _as_numbers(cells: pd.Series) -> np.ndarray:
    """Yes is 1, and no is 0."""
    return to_numbers(cells if holds_numbers(cells.dtype) else _respelled(cells, _ANSWERS))


def _as_text(cells: pd.Series, words: Collection[str]) -> np.ndarray:
    """Every spelling of yes or no takes the one in the condition, so that 'yes' meets Y, 1 and TRUE."""
    theirs = {_ANSWERS[word]: word for word in words if word in _ANSWERS}
    answers = _ANSWERS | {"1": "1", "0": "0"}
    spellings = {cell: theirs[answer] for cell, answer in answers.items() if answer in theirs and cell not in words}
    return _respelled(cells, spellings).to_numpy(object)


def _respelled(cells: pd.Series, spellings: dict[str, str]) -> pd.Series:
    codes, labels = factorize(cells.array, cells.name)
    labels = [label and spellings.get(label.lower(), label) for label in labels]
    return pd.Series(pd.array(labels, dtype="str").take(codes), name=cells.name)


def _sandbox() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "enable_external_access": False,
            **OFFLINE,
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


def _quoted(node: _Node, text: str) -> re.Match[bytes] | None:
    # Where a constant starts is stable across DuckDB's versions; how its value is serialised is not.
    rest = (_SELECT + text).encode()[node["query_location"] :] if node["class"] == "CONSTANT" else b""
    return re.match(rb"'((?:[^']|'')*)'", rest)


def _refusal(text: str, reason: str) -> InputError:
    return InputError(f"Cannot use the condition {text!r}: {reason}. {_HELP}")
