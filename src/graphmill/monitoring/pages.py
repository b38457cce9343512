"""Writes each model's page, `models/NAME/index.html`, and the index of all models beside them."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from graphmill.monitoring.findings import (
    Findings,
    best_baseline,
    drift_rows,
    findings_in,
    realized_row,
    state_in_words,
)
from graphmill.prediction.family import trained_model
from graphmill.release.drift import drift_of
from graphmill.report.curves import chart
from graphmill.report.pages import as_html
from graphmill.report.section import MOST_ROWS, Section, shown, table
from graphmill.runtime.engines import all_engines
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Facts, open_artifact
from graphmill.store.durable import read_json, write_bytes, write_json
from graphmill.store.ledger import MOST_CLOSED, Ledger, ledger_folder
from graphmill.store.ownership import PAGE, REPORT, is_our_page
from graphmill.store.promotion_state import PromotionState, read_promotion_state
from graphmill.store.registry import model_names, version_numbers
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

NEWEST = 20
"""The lists of decisions and of realized scores show so many. The charts show all."""


def _version(store: Store, name: str, number: int | str | None) -> Version | None:
    """Open a version without marking it as used. One whose engine is not installed is passed over."""
    version = open_artifact(store.model_folder(name) / str(number))
    return version if version and version.facts.get("engine") in all_engines() else None


def _history(store: Store, name: str) -> dict[str, Facts]:
    """Return each version's date and scores. They are kept apart, since clean-up removes old versions."""
    path = ledger_folder(store, name) / "versions.json"
    before = found if isinstance(found := read_json(path), dict) else {}
    history = dict(before)
    for number in version_numbers(store, name)[-MOST_CLOSED:]:
        if str(number) not in history and (version := _version(store, name, number)):
            facts, metric = version.facts, trained_model(version).metric
            scores = {split: facts["metrics"][split].get(metric) for split in ("valid", "test")}
            about = {"created": facts["created"], "warm": bool(facts["parent"]), "metric": metric}
            history[str(number)] = about | scores
    history = {number: history[number] for number in sorted(history, key=int)[-MOST_CLOSED:]}
    if history != before:
        write_json(path, history)
    return history


def _date(created: str) -> str:
    return f"{created[:16].replace('T', ' ')} UTC"


def _current(store: Store, name: str, state: PromotionState, history: dict[str, Facts]) -> Section:
    if not (own := history.get(str(state.version))):
        return Section("Current version", ["No version is promoted."])
    promoted = [int(number) for number, each in state.decisions.items() if each["promoted"]]
    how = "" if state.version == max(promoted, default=0) else " It was promoted by hand."
    how += " It is pinned, so no new version replaces it." * state.pinned
    lines = [
        f"{name}@{state.version} is the current version.{how}",
        f"It was trained on {_date(own['created'])}. Its {own['metric']} is "
        f"{shown(own['valid']) or 'unknown'} on validation, "
        f"and {shown(own['test']) or 'unknown'} on the test.",
    ]
    has_report = (store.model_folder(name) / str(state.version) / REPORT).exists()
    links = {"Its report": f"{state.version}/{REPORT}"} if has_report else {}
    return Section("Current version", lines, links=links)


def _realized(found: Findings) -> Section:
    newest = found["realized"][-1] if found["realized"] else None
    rows = [realized_row(each) for each in found["realized"][::-1][:NEWEST]]
    section = table("Did it come true?", rows, *state_in_words(found))
    if newest:
        metric, bins = newest["metric"], newest["calibration"]["bins"]
        alike = [each for each in found["realized"] if each["metric"] == metric]
        series = {
            "realized": [each["metrics"][metric] for each in alike],
            "promised": [(each["promised"] or {}).get(metric) for each in alike],
            "best baseline": [best_baseline(each)[1] for each in alike],
        }
        ends = str(alike[0]["time"])[:10], str(newest["time"])[:10]
        section.pictures["realized scores"] = chart(metric, series, ends, "predictions")
        series = {"came true": [x[1] for x in bins], "predicted": [x[0] for x in bins]}
        ends = "lowest", "highest"
        section.pictures["calibration"] = chart("calibration", series, ends, "tenths of the newest")
    return section


def _drift(found: Findings) -> list[Section]:
    if not (drift := found["drift"]):
        return []
    line = (
        f"The predictions of {drift['time']} are compared with those of {drift['since']}. A distance is 0 "
        "if nothing moved, and 1 if no value is as before. Only the inputs that moved are listed."
    )
    return [table("Drift", drift_rows(drift), line)]


def _versions(state: PromotionState, history: dict[str, Facts]) -> Section:
    rows = [
        {"version": number + " (current)" * (number == str(state.version))}
        | {"test": each["test"], "validation": each["valid"], "metric": each["metric"]}
        | {"start": "warm" if each["warm"] else "cold", "trained": _date(each["created"])}
        for number, each in reversed(history.items())
    ]
    section = table("Versions", rows[:MOST_ROWS])
    alike = [each for each in rows[::-1] if each["metric"] == rows[0]["metric"]]
    if len(alike) > 1:
        series = {name: [each[name] for each in alike] for name in ("test", "validation")}
        ends = alike[0]["trained"][:10], alike[-1]["trained"][:10]
        section.pictures["versions"] = chart(rows[0]["metric"], series, ends, "versions")
    return section


def _decisions(name: str, state: PromotionState) -> Section:
    lines = [
        f"{name}@{number} was {'promoted' if each['promoted'] else 'not promoted'}. {each['reason']}"
        for number, each in sorted(state.decisions.items(), key=lambda x: -int(x[0]))[:NEWEST]
    ]
    return Section("Decisions", lines)


def _stop_path(store: Store, name: str) -> Path:
    return ledger_folder(store, name) / "stopped.json"


def record_stop(store: Store, name: str, cause: str | None) -> None:
    """Say on a model's page why broken data stopped its last run, which left no version. None clears that."""
    if cause is None:
        return _stop_path(store, name).unlink(missing_ok=True)
    write_json(_stop_path(store, name), {"time": datetime.now(UTC).isoformat(), "cause": cause})
    write_pages(store, name)
    return None


def _health(store: Store, name: str, state: PromotionState, newest: Version) -> Section:
    number, sound = newest.facts["version"], state.sound or state.version
    decision = state.decisions.get(str(number), {"promoted": False, "reason": ""})
    faults = [*decision.get("faults", ()), *decision.get("changes", ())]
    lines = [f"The data of {name}@{number}, the newest, passed its checks."]
    if faults:
        state_of = "was accepted despite this" if sound == number else "looks broken"
        causes = "; ".join(each.rstrip(".") for each in faults)
        lines = [f"The data of {name}@{number}, the newest, {state_of}: {causes}."]
    if isinstance(stop := read_json(_stop_path(store, name)), dict):
        lines.insert(
            0, f"The last run, on {_date(stop['time'])}, stopped before training. {stop['cause']}"
        )
    if sound and sound != number:
        lines.append(f"Predictions are made from the data of {name}@{sound}.")
    drift = drift_of(store, newest)
    lines += (
        [f"Since {drift['since']}, it has changed as follows."]
        if drift and drift["changes"]
        else []
    )
    return table("The data's health", drift["changes"] if drift else [], *lines)


def _write(path: Path, title: str, sections: list[Section]) -> None:
    if path.exists() and not is_our_page(path):
        return note(f"{path} is not graphmill's, so it is left as it is.")
    page = as_html(title, sections).encode()
    return None if path.exists() and path.read_bytes() == page else write_bytes(path, page)


def _listed(store: Store, name: str) -> Section:
    """Describe a model in the index. One whose records are damaged must not hide the others."""
    lines = ["Its records are damaged. Run `graphmill store verify`."]
    with suppress(InputError):
        lines, state = ["No version is promoted."], read_promotion_state(store, name)
        if version := _version(store, name, state.version):
            model = trained_model(version)
            score = shown(version.facts["metrics"]["test"].get(model.metric)) or "unknown"
            lines = [
                model.question,
                f"Version {state.version} is current. Test {model.metric}: {score}.",
            ]
    has_page = (store.model_folder(name) / PAGE).exists()
    return Section(name, lines, links={f"The page of {name}": f"{name}/{PAGE}"} if has_page else {})


def _write_model_page(store: Store, name: str) -> None:
    state, history = read_promotion_state(store, name), _history(store, name)
    versions = (_version(store, name, x) for x in reversed(version_numbers(store, name)))
    if not (newest := next(filter(None, versions), None)):
        return
    model = trained_model(_version(store, name, state.version) or newest)
    found = findings_in(Ledger(store, name))
    sections = [
        Section("The question", [model.question], links={"All models": f"../{PAGE}"}),
        _current(store, name, state, history),
        *([_realized(found), *_drift(found)] if model.is_monitored else []),
        _versions(state, history),
        _decisions(name, state),
        _health(store, name, state, newest),
    ]
    _write(store.model_folder(name) / PAGE, name, sections)


def _write_index(store: Store) -> None:
    if listed := [_listed(store, each) for each in model_names(store)]:
        _write(store.root / "models" / PAGE, "Models", listed)


def write_pages(store: Store, name: str) -> Path:
    """Bring a model's page and the index up to date with the store, and return the page's path."""
    with store.lock("pages"):
        _write_model_page(store, name)
        _write_index(store)
    return store.model_folder(name) / PAGE


def refresh_pages(store: Store) -> None:
    """Write the index and every model's page, but for those whose records are damaged."""
    if not (store.is_writable and (names := model_names(store))):
        return
    with suppress(InputError), store.lock("pages"):
        for name in names:
            with suppress(InputError):
                _write_model_page(store, name)
        _write_index(store)
