"""The report, as a colleague opens it."""

import re
from base64 import b64decode
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from graphs import planted

pytestmark = pytest.mark.unabridged
ODD = "$x^{2 <img src=x onerror=alert(1)> 日本 " + "long" * 30


def test_the_report_has_the_verdict_first_fits_a_phone_and_needs_no_network(train, page, tmp_path):
    sample = planted(600)
    data = sample.write_tables(tmp_path / "data", ids=[f"{ODD}{i}" for i in range(600)])
    labels = np.array([ODD, "b", "c"])[sample.y]
    nodes = pl.read_csv(data / "nodes.csv").with_columns(
        label=labels, price=100 + 10 * sample.x[:, 7]
    )
    nodes.write_csv(data / "nodes.csv")
    first = Path(train(data)["report_path"]).read_text()
    assert "This is the first version" in first
    nodes.with_columns(pl.col("price") + 10, f3=pl.when(pl.col("f3") < 0.5).then("f3")).write_csv(
        data / "nodes.csv"
    )
    result, asked = train(data, blend=False), []

    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(address := Path(result["report_path"]).as_uri())
    assert [each for each in asked if not each.startswith("data:")] == [address]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("h2").all_inner_texts()[:2] == ["Verdict", "Baselines"]
    assert page.locator("p").first.inner_text() == result["against_baselines"]["text"]
    drawn = page.evaluate("[...document.images].filter(x => x.naturalWidth).map(x => x.alt)")
    assert drawn == [
        "confusion",
        "precision and recall",
        "calibration",
        "training loss",
        "validation score",
    ]
    text = page.locator("body").inner_text()
    for words in (
        *(
            result["worst_errors"][0]["id"],
            str(data),
            "total time",
            "peak memory",
            result["created"][:10],
        ),
        *("Columns that matter", "Links that matter", "at most half of validation", "Since data@1"),
        *("the mean of price", "the share of empty cells in f3"),
    ):
        assert words in text
    (shift,) = (x for x in result["drift"]["changes"] if x["what"] == "the mean of price")
    assert (shift["before"], shift["now"]) == pytest.approx((100, 110), abs=1)
    confusion = b64decode(re.search(r'alt="confusion" src="[^,]*,([^"]*)', first)[1]).decode()
    assert "$x^{2 &lt;" in confusion


def test_amounts_are_plotted_against_their_labels(train, tmp_path):
    sample = planted()
    sample.y = sample.x[:, 0] * 7.5
    text = Path(train(sample.write_arrays(tmp_path / "data"))["report_path"]).read_text()
    assert 'alt="predictions and labels"' in text and "the average" in text and "Brier" not in text
