"""DuckDB's SQL in another dialect."""

from collections.abc import Mapping

import sqlglot
from sqlglot import exp

_EVERYWHERE = {"isfinite": "ABS({0}) < CAST('Infinity' AS FLOAT)"}  # in both dialects NaN is above infinity


def translate(query: str, dialect: str, functions: Mapping[str, str]) -> str:
    """`functions` has a template for each one that sqlglot lacks or changes the meaning of, by sqlglot's name."""
    tree, templates = sqlglot.parse_one(query, "duckdb"), {**_EVERYWHERE, **functions}
    for node in reversed(list(tree.bfs())):  # arguments before their function
        if template := templates.get(node.name.lower() if isinstance(node, exp.Anonymous) else node.key):
            arguments = (argument.sql(dialect) for argument in node.iter_expressions())
            node.replace(exp.Var(this=f"({template.format(*arguments)})"))
    return tree.sql(dialect, unsupported_level=sqlglot.ErrorLevel.RAISE)
