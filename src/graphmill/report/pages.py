"""Returns a report's sections as HTML or as Markdown, with a user's text escaped. It writes no file."""

import re
from base64 import b64encode
from html import escape
from urllib.parse import quote

from graphmill.report.section import Section
from graphmill.store.ownership import GENERATOR

PLOTS = "plots.json"
_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:60em;margin:2em auto;padding:0 1em}"
    "h1,h2,p{overflow-wrap:anywhere}img{max-width:100%}div{overflow-x:auto}"
    "table{border-collapse:collapse}td{max-width:16em;overflow-wrap:break-word}h2:first-of-type+p{font-weight:600}"
    "td,th{border-bottom:1px solid #ddd;padding:.2em 1em .2em 0;text-align:left;vertical-align:top}"
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def as_address(svg: str) -> str:
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()


def as_html(title: str, sections: list[Section]) -> str:
    def tag(name: str, text: str) -> str:
        return f"<{name}>{escape(text)}</{name}>"

    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8">{GENERATOR}{tag("title", title)}',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{_STYLE}</style>',
        '<meta name="viewport" content="width=device-width,initial-scale=1">',
        tag("h1", title),
    ]
    for section in sections:
        parts += [tag("h2", section.title), *(tag("p", line) for line in section.lines)]
        parts += (f'<p><a href="{quote(y)}">{escape(x)}</a></p>' for x, y in section.links.items())
        for name, address in section.pictures.items():
            parts.append(f'<img alt="{name}" src="{address}">')
        if section.rows:
            parts += ["<div><table><tr>", *(tag("th", name) for name in section.rows[0])]
            for row in section.rows:
                parts.append("<tr>" + "".join(tag("td", cell) for cell in row.values()))
            parts.append("</table></div>")
    return "\n".join(parts)


def plain(text: str) -> str:
    """Escape text for Markdown, by writing special characters as their numbers."""
    return re.sub(r"[^\w ,]|_", lambda found: f"&#{ord(found[0])};", text)


def as_markdown(title: str, sections: list[Section]) -> str:
    parts = [f"# {plain(title)}"]
    for section in sections:
        parts += [f"## {section.title}", *map(plain, section.lines)]
        parts += (f"[{plain(text)}]({quote(path)})" for text, path in section.links.items())
        images = (f"![{name}]({address})" for name, address in section.pictures.items())
        parts.append(" ".join(images))
        if section.rows:
            lines = [map(plain, section.rows[0]), ["---"] * len(section.rows[0])]
            lines += [map(plain, row.values()) for row in section.rows]
            parts.append("\n".join("| " + " | ".join(cells) + " |" for cells in lines))
    return "\n\n".join(filter(None, parts))
