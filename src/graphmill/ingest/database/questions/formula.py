"""Translates the SQL of `--outcome` or `--label` into formulas over a snapshot's stored cells.

The features can then work out the question's own past, also for live requests. SQL that cannot be
translated, or that reads a column which examples must not see, only has no such features.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from graphmill.graph.snapshot import TableFacts
from graphmill.ingest.database.cells import column_codes
from graphmill.ingest.database.names import flat
from graphmill.ingest.database.questions.expression import Expression
from graphmill.ingest.database.schema import TableSchema
from graphmill.tables.given_rows import GivenRows

Formula: TypeAlias = tuple[Any, ...]
_Node: TypeAlias = dict[str, Any]

ONE, EMPTY = ("value", 1), ("value", None)
_AGGREGATES = {"count_star": "count", "count": "count", "sum": "sum", "avg": "mean", "mean": "mean"}
_AGGREGATES |= {"min": "least", "max": "most", "bool_and": "least", "bool_or": "most"}
_AGGREGATES |= {"count_if": "sum", "countif": "sum"}
_FUNCTIONS = {name: name for name in ("+", "-", "*", "/", "abs", "ln", "sqrt", "least", "greatest")}
_FUNCTIONS |= {"if": "if", "ifnull": "coalesce"}
_FORMS: dict[str, Callable[..., Formula]] = {
    "COMPARE_LESSTHAN": lambda a, b: ("<", a, b),
    "COMPARE_LESSTHANOREQUALTO": lambda a, b: ("<=", a, b),
    "COMPARE_GREATERTHAN": lambda a, b: ("<", b, a),
    "COMPARE_GREATERTHANOREQUALTO": lambda a, b: ("<=", b, a),
    "COMPARE_BETWEEN": lambda a, low, high: ("and", ("<=", low, a), ("<=", a, high)),
    "CONJUNCTION_AND": lambda *parts: ("and", *parts),
    "CONJUNCTION_OR": lambda *parts: ("or", *parts),
    "OPERATOR_NOT": lambda a: ("not", a),
    "OPERATOR_COALESCE": lambda *parts: ("coalesce", *parts),
}
_WORDS = {"true": 1, "false": 0, "null": None, "": None}
_MATCHES = {
    "COMPARE_EQUAL": True,
    "COMPARE_IN": True,
    "COMPARE_NOTEQUAL": False,
    "COMPARE_NOT_IN": False,
}


class _UntranslatableError(Exception):
    pass


class Term(NamedTuple):
    """One aggregate of an outcome."""

    sql: str
    statistic: str
    values: dict[str, Formula]
    """Each table of events has this value for a row, which is null where the aggregate passes over it."""


class Translation(NamedTuple):
    terms: list[Term]
    outcome: Formula | None
    """It reads ("term", number), and is None if some part could not be translated."""


def category_codes(values: pl.Series) -> list[int]:
    """Return the codes that a snapshot stores for some values of a category."""
    codes = column_codes(values, GivenRows("values", []))[0]
    return list(codes.view("int32")[1::2].tolist())


def _operands(node: _Node) -> list[_Node]:
    if "arguments" in node:
        return [each["expression"] for each in node["arguments"]]
    named = (node.get(name) for name in ("input", "lower", "upper", "left", "right", "child"))
    return node.get("children") or [each for each in named if each]


def _statistic(node: _Node) -> str | None:
    return _AGGREGATES.get(node.get("function_name", "").lower())


def _aggregates(node: Any) -> Iterator[_Node]:
    if isinstance(node, dict) and _statistic(node):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _aggregates(child)


class _Translator:
    """Translates for the rows of one table, or else for an outcome's `terms`."""

    def __init__(
        self, name: str, schema: TableSchema | None, facts: TableFacts | None, terms: list[_Node]
    ) -> None:
        self._name, self._terms, self._columns = name, terms, dict[str, Formula | None]()
        if schema and facts:
            self._columns |= dict.fromkeys(map(flat, [*schema["ignore"], *schema["kinds"]]))
            for column in (*schema["key"], *filter(None, [schema["time"]])):
                self._columns[flat(column)] = "present", (), column
            for column in facts["links"]:
                self._columns[flat(column)] = "link", (), column
            self._columns |= {flat(x): ("number", (), x) for x in facts["numbers"]}
            self._columns |= {flat(x): ("codes", (), x) for x in facts["categories"]}
            self._columns |= {flat(x): ("days", (), x) for x in facts["dates"]}

    def _cell(self, node: _Node) -> Formula | None:
        """Return what a node reads, if it is a column. One that the table lacks is empty."""
        if node["class"] != "COLUMN_REF":
            return None
        table, _, column = node["column_names"][0].rpartition(".")
        if table not in ("", self._name.lower()) and flat(table + column) not in self._columns:
            return EMPTY
        cell = self._columns.get(flat(table + column), self._columns.get(flat(column), EMPTY))
        if cell is None:
            raise _UntranslatableError
        return cell

    def _presence(self, node: _Node) -> Formula:
        """Return a formula that is null just where a node is, whatever the node's type."""
        cell = self._cell(node) or self.formula(node)
        if cell[0] in ("codes", "link"):
            return "filled", *cell[1:]
        return ONE if cell[0] == "present" else cell

    def _equal(self, left: _Node, right: _Node) -> Formula:
        left, right = (right, left) if left["class"] == "CONSTANT" else (left, right)
        cell = self._cell(left)
        if cell == EMPTY:
            return EMPTY
        if cell and cell[0] == "codes" and right["class"] == "CONSTANT":
            return "is", *cell[1:], category_codes(pl.Series([right["literal"]["text"]]))[0]
        return "=", self.formula(left), self.formula(right)

    def formula(self, node: _Node) -> Formula:
        kind, parts, function = node["type"], _operands(node), node.get("function_name", "").lower()
        if node in self._terms:
            return "term", self._terms.index(node)
        if (cell := self._cell(node)) and cell[0] in ("number", "value"):
            return cell
        if kind == "VALUE_CONSTANT":
            text = node["literal"].get("text", "").lower()
            if node["literal"]["kind"] != "STRING":
                return "value", _WORDS[text] if text in _WORDS else float(text)
        elif kind in _MATCHES:
            matches = "or", *(self._equal(parts[0], each) for each in parts[1:])
            return matches if _MATCHES[kind] else ("not", matches)
        elif kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            is_null = "null", self._presence(parts[0])
            return is_null if kind == "OPERATOR_IS_NULL" else ("not", is_null)
        elif kind in _FORMS:
            return _FORMS[kind](*map(self.formula, parts))
        elif kind == "OPERATOR_CAST":
            is_truth = parts[0]["class"] in ("COMPARISON", "CONJUNCTION", "BETWEEN")
            if is_truth or node["type_expr"]["type_name"].upper() in ("DOUBLE", "FLOAT", "REAL"):
                return self.formula(parts[0])
        elif kind == "CASE_EXPR":
            result = self.formula(node["else_expr"])
            for each in reversed(node["case_checks"]):
                result = (
                    "if",
                    self.formula(each["when_expr"]),
                    self.formula(each["then_expr"]),
                    result,
                )
            return result
        elif function in _FUNCTIONS:
            zero = [("value", 0)] if function == "-" and len(parts) == 1 else []
            return _FUNCTIONS[function], *zero, *map(self.formula, parts)
        raise _UntranslatableError

    def aggregated(self, node: _Node) -> Formula:
        """Return each row's value for an aggregate."""
        parts = _operands(node)
        if node.get("distinct"):
            cell = self._cell(parts[0])
            if _statistic(node) != "count" or not cell or cell[0] not in ("codes", "link"):
                raise _UntranslatableError
            value: Formula = "codes", *cell[1:]
        else:
            read = self._presence if _statistic(node) == "count" else self.formula
            value = read(parts[0]) if parts else ONE
        return ("if", self.formula(node["filter"]), value, EMPTY) if node.get("filter") else value


def translate_label(
    label: Expression, name: str, schema: TableSchema, facts: TableFacts
) -> Formula | None:
    try:
        return _Translator(name, schema, facts, []).formula(label.tree)
    except _UntranslatableError:
        return None


def translate_outcome(
    outcome: Expression, tables: dict[str, tuple[TableSchema, TableFacts]]
) -> Translation:
    terms, nodes = list[Term](), list[_Node]()
    for node in _aggregates(outcome.tree):
        statistic = "distinct" if node.get("distinct") else str(_statistic(node))
        try:
            values = {x: _Translator(x, *tables[x], []).aggregated(node) for x in tables}
        except _UntranslatableError:
            continue
        if node not in nodes:
            terms.append(Term(outcome.written(node), statistic, values))
            nodes.append(node)
    try:
        return Translation(terms, _Translator("", None, None, nodes).formula(outcome.tree))
    except _UntranslatableError:
        return Translation(terms, None)
