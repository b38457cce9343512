"""The OpenAPI description as one page, with a form for each route. It loads nothing from elsewhere."""

import json
from html import escape
from typing import Any

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
h2 { font: 600 1.1rem ui-monospace, monospace; margin-top: 2.5rem }
td { padding: .1rem 1rem .1rem 0; vertical-align: top }
textarea, pre { width: 100%; box-sizing: border-box; font: 14px monospace; white-space: pre-wrap }
h2, td, pre { overflow-wrap: anywhere }
code { white-space: nowrap }
pre:not(:empty) { background: #f3f3f3; padding: .5rem }
"""
_SCRIPT = """
const token = document.getElementById("token");
const headers = () => ({Authorization: "Bearer " + token.value});
const forms = document.querySelectorAll("form");

async function offerModels() {
  const answer = await fetch("./examples", {headers: headers()});
  const examples = answer.ok ? await answer.json() : {};
  for (const form of forms) {
    const choice = form.querySelector("select"), route = form.dataset.path.split("/").pop();
    if (!choice) continue;
    const names = Object.keys(examples).filter(name => route in examples[name]);
    choice.replaceChildren(...names.map(name => new Option(name)));
    choice.onchange = () => {
      form.querySelector("textarea").value = JSON.stringify(examples[choice.value][route]);
    };
    if (names.length) choice.onchange();
    form.querySelector("button").disabled = !names.length;
    form.querySelector("pre").textContent =
      names.length ? "" : answer.ok ? "No model that is served has this route." : "Give the token.";
  }
}
token.onchange = offerModels;
offerModels();

for (const form of forms) form.onsubmit = async event => {
  event.preventDefault();
  const shown = form.querySelector("pre");
  const name = encodeURIComponent(form.querySelector("select")?.value);
  shown.textContent = "Waiting…";
  try {
    const answer = await fetch("." + form.dataset.path.replace("{name}", name), {
      method: form.dataset.method, headers: headers(), body: form.querySelector("textarea")?.value,
    });
    shown.textContent = answer.status + "\\n" + await answer.text();
  } catch {
    shown.textContent = "The service did not answer.";
  }
};
"""


def _fields(title: str, schema: dict[str, Any]) -> str:
    rows = (
        f"<tr><td><code>{name}</code></td><td>{escape(each['description'])}</td></tr>"
        for name, each in schema.get("properties", {}).items()
    )
    return f"<p><b>{title}</b></p><table>{''.join(rows)}</table>" if schema else ""


def page_of(description: dict[str, Any]) -> str:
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
                + ("<label>Model <select></select></label>" if body else "")
                + (f'<textarea rows="3" aria-label="Body">{example}</textarea>' if body else "")
                + "<button>Send</button><pre></pre></form>"
            )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>graphmill API</title><style>{_STYLE}</style><h1>graphmill API</h1>"
        '<p>Programs can read this as <a href="openapi.json">OpenAPI</a>.</p>'
        '<label>Token, if the service has one <input id="token" type="password"></label>'
        f"{''.join(sections)}<script>{_SCRIPT}</script></html>"
    )
