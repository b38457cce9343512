"""Writing figures into docs/benchmarks.md, each table between a pair of comments that name it."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
CONTESTS = Path(__file__).with_name("contests.json")
ORDER = ("GraphSAGE", "partition", "quantiz", "transformer", "embeddings")


@dataclass(frozen=True)
class Side:
    seconds: float
    peak_bytes: int
    quality: str = ""


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.2f} GiB"


def as_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def write_table(name: str, text: str) -> None:
    """Print a table, and put it into the page if that has a place for it."""
    print(text, flush=True)
    pattern = f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    PAGE.write_text(
        re.sub(pattern, lambda _: f"\n{text}\n", PAGE.read_text(), count=1, flags=re.DOTALL)
    )


def publish(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from machine import hardware

    write_table(name, f"{as_table(header, rows)}\nOn {hardware()}.\n")


def _ratio(contest: dict) -> float:
    return contest["theirs"]["seconds"] / contest["ours"]["seconds"]


def _row(contest: dict) -> list[str]:
    sides, ratio = (contest["ours"], contest["theirs"]), _ratio(contest)
    floors = {kind: amount / contest["limits"][kind] for kind, amount in contest["least"].items()}
    bound = max(floors, key=floors.get)
    return [
        contest["work"],
        contest["peer"],
        " / ".join(f"{each['seconds']:.3g}" for each in sides),
        f"**{ratio:.1f}**" + ", the peer wins" * (ratio < 1),
        " / ".join(each["quality"] for each in sides if each["quality"]),
        " / ".join(f"{each['peak_bytes'] / 2**30:.2f}" for each in sides),
        f"{sides[0]['seconds'] / floors[bound]:.1f}, {bound}",
    ]


def contest_table(contests: list[dict]) -> str:
    header = "work", "peer", "seconds", "ratio", "quality", "peak GiB", "times the limit"
    text = as_table(header, map(_row, contests))
    for name in dict.fromkeys(each["hardware"] for each in contests):
        own = [each for each in contests if each["hardware"] == name]
        best = {kind: max(each["limits"][kind] for each in own) / 1e9 for kind in own[0]["limits"]}
        which = "All" if own == contests else "; ".join(dict.fromkeys(each["work"] for each in own))
        text += (
            f"\n{which}: on {name}. At best, that did {best['float32']:.0f} billion multiply-adds a second "
            f"in float32 and {best['int16']:.0f} in int16, moved {best['memory']:.0f} GB/s in memory, "
            f"and read {best['disk']:.1f} GB/s from disk.\n"
        )
    return text


def _plot(contests: list[dict]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 1 + 0.3 * len(contests)), layout="constrained")
    shares = [each["theirs"]["peak_bytes"] / each["ours"]["peak_bytes"] for each in contests]
    names = [f"{each['work']}: {each['peer']}".replace("`", "") for each in contests]
    panels = {"times as fast": map(_ratio, contests), "times less memory": shares}
    for axes, (title, values) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        values = list(values)
        colors = ["C0" if value >= 1 else "C3" for value in values]
        bars = axes.barh(names, [value - 1 for value in values], left=1, color=colors)
        axes.bar_label(bars, [f"{value:.1f}" for value in values], padding=3, fontsize=8)
        axes.set_xscale("log")
        axes.set_xlim(0.6 * min(1, *values), 1.6 * max(values))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    figure.savefig(PAGE.with_name("speed.png"), dpi=90)


def show(contests: list[dict]) -> None:
    write_table("peers", contest_table(contests))
    _plot(contests)


def record(
    folder: Path, work: str, peer: str, ours: Side, theirs: Side, target: float, **least: float
) -> None:
    """Add a row to the table and the plot of peers, or replace it.

    least: what graphmill's method cannot do without, by kind of limit, in multiply-adds or bytes
    """
    from machine import hardware, limits

    sides = {"work": work, "peer": peer, "ours": asdict(ours), "theirs": asdict(theirs)}
    if target and (ratio := theirs.seconds / ours.seconds) < target:
        print(
            f"{work} is {ratio:.1f} times as fast as {peer}, which is short of the goal of {target}."
        )
    new = sides | {
        "least": least,
        "limits": limits(folder),
        "hardware": hardware(),
    }
    old = json.loads(CONTESTS.read_text()) if CONTESTS.exists() else []
    contests = list({(each["work"], each["peer"]): each for each in (*old, new)}.values())
    contests.sort(key=lambda each: [each["work"].startswith(word) for word in ORDER].index(True))
    CONTESTS.write_text("[\n" + ",\n".join(map(json.dumps, contests)) + "\n]\n")
    show(contests)
