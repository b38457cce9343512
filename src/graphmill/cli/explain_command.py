"""The command that explains one prediction."""

from typing import Any

from graphmill.cli.flags import Json, Name, ReadFlags, ResourceFlags, Switch, config_of
from graphmill.cli.model_commands import open_model
from graphmill.cli.output import print_json, print_table, progress_bars, say
from graphmill.runtime.progress import collecting_notes


def _print(result: dict[str, Any]) -> None:
    asked = f"{result['id']!r}" + (
        f" at {result['time']}" if result.get("time") is not None else ""
    )
    answer = (
        f"{result['prediction']:.4g}"
        if "confidence" not in result and isinstance(result.get("prediction"), float)
        else repr(result.get("prediction"))
    )
    sure = f", with a confidence of {result['confidence']:.1%}" if "confidence" in result else ""
    tag = f" The weights are those of the tag {result['tag']!r}." if "tag" in result else ""
    say(f"For {asked}, {result['model']} predicts {answer}{sure}.{tag}")
    for title, causes in (("column", result["features"]), ("neighbor", result["neighbors"])):
        shown = [
            x for x in ("table", "hops", "time", "own_share") if any(x in each for each in causes)
        ]
        rows = (
            [
                each.get("name", each.get("id")),
                f"{each['weight']:.3g}",
                each["direction"],
                *(f"{each[x]:.0%}" if x == "own_share" else each.get(x, "") for x in shown),
            ]
            for each in causes
        )
        if causes:
            say("")
            print_table([title, "weight", "direction", *(x.replace("_", " ") for x in shown)], rows)


def explain(
    model: str,
    /,
    *,
    id: Name,
    time: str | None = None,
    top: int = 10,
    data: str | None = None,
    accept_changes: Switch = False,
    network: str | None = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Show the columns, and the neighbors or rows, behind one prediction.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
        id: The node, or the key of a database's entity.
        time: For a database, the moment of the prediction. Default: now.
        top: Columns and neighbors to show.
        data: A newer graph or database. Default: the model's stored data.
        accept_changes: Score the data even though it looks broken.
        network: The class of a model of your own network, as package.module:Class.
    """
    assert id is not None
    with progress_bars(), collecting_notes() as notes:
        opened = open_model(model, resources, network)
        given: dict[str, Any] = {"data": data, "accept_changes": accept_changes}
        found = opened.explain(
            id, time=time, top=top, read=config_of(read), resources=resources, **given
        )
    result = {"model": f"{opened.name}@{opened.version}", **found, "notes": notes}
    (print_json if json else _print)(result)
