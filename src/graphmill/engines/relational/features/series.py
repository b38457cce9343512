"""Lists the values that a visited row has: its numbers, dates and categories, and those of linked rows."""

from collections.abc import Iterator
from typing import NamedTuple

from graphmill.engines.relational.features.facts import Formula, leaves
from graphmill.sampling.temporal.facts import ViewFacts, Visit

ONE, EMPTY = ("value", 1), ("value", None)
MOST_JOINS = 2

ValueNames = dict[tuple[str, str], dict[int, str]]
"""By table and column, the codes of a category have these texts."""


class Series(NamedTuple):
    """A value that each row has."""

    title: str
    column: str
    formula: Formula
    gate: tuple[str, int] | None = None
    """It becomes known so long after that date or, under "", after its row's time."""


class Cells:
    """The cells that a view reads."""

    def __init__(self, view: ViewFacts, names: ValueNames) -> None:
        self._view, self._encoders, self._names = view, view["encoders"], names

    def _gate(self, table: str, column: str) -> tuple[str, int] | None:
        """Return the gate of a column, unless it is known as soon as its row is past."""
        date, delay = self._encoders[table].get("known_after", {}).get(column, ("", 0))
        return (date, delay) if date or delay else None

    def _links_followed(self, table: str) -> Iterator[str]:
        waiting = [self._view["root"]]
        while waiting:
            visit = waiting.pop()
            waiting += visit["next"]
            if visit["table"] == table:
                yield from (step["link"] for step in visit["next"] if step["kind"] == "join")

    def readable(self, table: str, formula: Formula) -> bool:
        """Return whether a formula reads only columns that the view has, and none that come late."""
        encoder = self._encoders[table]
        known = {*encoder["numbers"], *encoder["categories"], *encoder["dates"]}
        known.update(self._links_followed(table))
        cells = leaves(formula, "number", "is", "filled", "codes", "days")
        return all(each[2] in known and not self._gate(table, each[2]) for each in cells)

    def _flags(
        self, table: str, name: str, most: int, least_share: float
    ) -> Iterator[tuple[str, int]]:
        """Yield the text and the code of a category's commonest values. Of just two, one says all."""
        codes, texts = self._encoders[table]["categories"][name], self._names.get((table, name), {})
        shares = self._encoders[table].get("shares", {}).get(name, [1.0] * len(codes))
        most = 1 if len(codes) == 2 and sum(shares) == 1 and least_share == 0 else most
        for rank, (code, share) in enumerate(zip(codes[:most], shares, strict=False), 1):
            signed = code - (code >> 31 << 32)
            if code and share >= least_share:
                yield texts.get(signed, f"(value {rank})"), signed

    def of(
        self, visit: Visit, values: tuple[int, int], least_share: float, links: tuple[str, ...] = ()
    ) -> Iterator[Series]:
        """List a row's series. Its own categories, and those of linked rows, give so many `values` each."""
        table, path = visit["table"], "".join(f"{link}." for link in links)
        encoder = self._encoders[table]

        def series(operation: str, name: str, title: str = "{}", *code: int) -> Series:
            formula = operation, links, name, *code
            return Series(
                title.replace("{}", path + name, 1),
                f"{table}.{name}",
                formula,
                self._gate(table, name),
            )

        yield from (series("number", name) for name in encoder["numbers"])
        for name in encoder["dates"]:
            yield series("days", name, "days since {}")._replace(
                gate=self._gate(table, name) or (name, 0)
            )
        if links and encoder["timed"]:
            yield Series(f"{path}age in days", f"{table}.(age)", ("days", links))
        for name in encoder["categories"]:
            yield series("codes", name)
            for text, code in self._flags(table, name, values[bool(links)], least_share):
                yield series("is", name, f"{{}} = {text}", code)
        for step in (each for each in visit["next"] if each["kind"] == "join"):
            yield (link := series("codes", step["link"]))
            if len(links) < MOST_JOINS:
                onward = self.of(step, values, least_share, (*links, step["link"]))
                yield from (each._replace(gate=link.gate) for each in onward)
