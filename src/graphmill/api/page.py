"""The OpenAPI description as one page, with a form for each route. It loads nothing from elsewhere."""

import json
from html import escape
from typing import Any

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
h2 { font: 600 1.1rem ui-monospace, monospace; margin-top: 2.5rem }
td { padding: .1rem 1rem .1rem 0; vertical-align: top }
textarea, pre { width: 100%; box-sizing: border-box; font: 14px monospace; white-space: pre-wrap }
pre:not(:empty) { background: #f3f3f3; padding: .5rem }
"""
_SCRIPT = """
for (const form of document.querySelectorAll("form")) form.onsubmit = async event => {
  event.preventDefault();
  const name = encodeURIComponent(document.getElementById("model").value);
  const answer = await fetch("." + form.dataset.path.replace("{name}", name), {
    method: form.dataset.method,
    headers: {Authorization: "Bearer " + document.getElementById("token").value},
    body: form.querySelector("textarea")?.value,
  });
  form.querySelector("pre").textContent = answer.status + "\\n" + await answer.text();
};
"""


def _fields(title: str, schema: dict[str, Any]) -> str:
    rows = (
        f"<tr><td><code>{name}</code></td><td>{escape(each['description'])}</td></tr>"
        for name, each in schema.get("properties", {}).items()
    )
    return f"<p><b>{title}</b></p><table>{''.join(rows)}</table>" if schema else ""


def page_of(description: dict[str, Any], models: list[str]) -> str:
    def schema_in(part: dict[str, Any]) -> dict[str, Any]:
        link = part.get("content", {}).get("application/json", {}).get("schema", {}).get("$ref")
        return description["components"]["schemas"][link.rpartition("/")[2]] if link else {}

    sections = []
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            body = schema_in(route.get("requestBody", {}))
            example = escape(json.dumps(body["examples"][0])) if body else ""
            sections.append(
                f"<h2>{method.upper()} {path}</h2><p>{escape(route['description'])}</p>"
                + _fields("Request", body)
                + _fields("Answer", schema_in(route["responses"]["200"]))
                + f'<form data-path="{path}" data-method="{method.upper()}">'
                + (f'<textarea rows="3" aria-label="Body">{example}</textarea>' if body else "")
                + "<button>Send</button><pre></pre></form>"
            )
    names = "".join(f'<option value="{escape(each)}">' for each in models)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">'
        f"<title>graphmill API</title><style>{_STYLE}</style><h1>graphmill API</h1>"
        '<p>Programs can read this as <a href="openapi.json">OpenAPI</a>.</p>'
        f'<label>Model <input id="model" list="models" value="{escape("".join(models[:1]))}"></label> '
        f'<datalist id="models">{names}</datalist>'
        '<label>Token, if the service has one <input id="token" type="password"></label>'
        f"{''.join(sections)}<script>{_SCRIPT}</script></html>"
    )
