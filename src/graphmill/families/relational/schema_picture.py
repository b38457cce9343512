"""A database's schema as a small SVG: a box for each table, and an arrow for each link."""

from html import escape

from graphmill.ingest.database.schema import Schema, times_of
from graphmill.report.pages import as_address

WIDTH, ACROSS, LINE, MARGIN, LONGEST = 230, 300, 16, 20, 34


def _depths(schema: Schema) -> dict[str, int]:
    """Put each table to the right of those that it links to, as far as circles allow."""
    linked = {name: [x["table"] for x in table["links"].values()] for name, table in schema.items()}
    depths: dict[str, int] = {}

    def visit(name: str) -> int:
        if name not in depths:
            depths[name] = -1
            depths[name] = 1 + max(map(visit, linked[name]), default=-1)
        return depths[name]

    for name in sorted(schema, key=visit, reverse=True):  # so that few arrows cross a column
        limits = (depths[other] - 1 for other in schema if other != name and name in linked[other])
        depths[name] = max(depths[name], min(limits, default=0))
    return {name: depths[name] for name in schema}


def _text(x: int, y: int, words: str, style: str = "") -> str:
    words = "".join(each if each.isprintable() else " " for each in words)
    shown = words if len(words) <= LONGEST else words[: LONGEST - 3] + "..."
    return f'<text x="{x}" y="{y}" {style}>{escape(shown)}</text>'


def schema_picture(schema: Schema, rows: dict[str, int]) -> str:
    """Draw the schema as a data: URL."""
    tops, boxes, corners, starts = dict[int, int](), [], {}, []
    for name, depth in _depths(schema).items():
        table, x, y = schema[name], MARGIN + depth * ACROSS, tops.get(depth, MARGIN)
        lines = [f"rows: {rows[name]:,}; features: {len(table['kinds']):,}"]
        lines += [f"key: {', '.join(table['key'])}"] if table["key"] else []
        lines.append(f"time: {', '.join(times_of(table)) or 'none'}")
        lines += [f"link: {each}" for each in table["links"]]
        height = LINE * (len(lines) + 1) + 8
        tops[depth], corners[name] = y + height + MARGIN, (x + WIDTH, y + 12)
        boxes.append(
            f'<rect x="{x}" y="{y}" width="{WIDTH}" height="{height}" rx="5" fill="#f6f8fa" stroke="#999"/>'
        )
        boxes.append(_text(x + 8, y + LINE, name, 'font-weight="bold"'))
        boxes += [_text(x + 8, y + LINE * (i + 2), line) for i, line in enumerate(lines)]
        first = y + LINE * (len(lines) - len(table["links"]) + 2) - 4
        for number, link in enumerate(table["links"].values()):
            starts.append((x, first + LINE * number, link["table"]))
    arrows = []
    for x, y, target in starts:
        a, b = corners[target]
        start, bend = (x, -40) if a < x else (x + WIDTH, 40)
        arrows.append(
            f'<path d="M{start} {y}C{start + bend} {y} {a + 40} {b} {a} {b}m8 -4l-8 4l8 4" '
            'fill="none" stroke="#1f6feb"/>'
        )
    size = f'width="{ACROSS * (max(tops) + 1)}" height="{max(tops.values())}"'
    text = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(boxes + arrows)}</svg>'
    )
    return as_address(text)
