"""A model's page in a real browser, wide and narrow."""

import pytest
from exports import LAPSE, Library

from graphmill import InputError

ODD = "<img src=x onerror=alert(1)>"


@pytest.mark.unabridged
def test_the_page_tells_the_models_story_and_stays_true(train_trees, store, tmp_path, cli, page):
    library, asked, requests = Library(readers=400), LAPSE | {"where": f"contract <> '{ODD}'"}, []
    for day in (400, 432, 464):
        data = library.export(tmp_path / "data", day)
        result = train_trees(data, asked, name="lapse", predictions=tmp_path / "out.csv", margin=1)
    page.on("request", lambda each: requests.append(each.url))
    page.goto((store.root / "models/index.html").as_uri())
    page.get_by_text("The page of lapse").click()
    assert page.url.endswith(result["page_path"])
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    text = page.inner_text("body")
    assert ODD in text and "will it have no loans in the next 30 days?" in text
    assert "lapse@3 is the current version." in text and result["promotion"]["reason"] in text
    assert f"{result['realized'][0]['metrics'][result['settings']['metric']]:.4g}" in text
    drawn = page.eval_on_selector_all("img", "all => all.map(x => x.naturalWidth && x.alt)")
    assert drawn == ["realized scores", "calibration", "versions"]
    page.get_by_text("Its report").click()
    report = page.inner_text("body")
    assert result["question"] in report and "nodes" not in report and "\tyes\tno" not in report
    assert all(each.startswith(("file:", "data:")) for each in requests)

    with pytest.raises(InputError, match="no predictions are written"):
        data = library.export(tmp_path / "data", 470, loans=lambda rows: rows.head(len(rows) // 3))
        train_trees(data, asked, name="lapse", predictions=tmp_path / "out.csv")
    page.goto(f"file://{result['page_path']}")
    assert "stopped before training. The data" in page.inner_text("body")

    at = "--store", store.root
    cli("models", "promote", "lapse@2", "--pin", *at), cli("store", "gc", "--keep", 1, *at)
    page.goto(f"file://{result['page_path']}")
    assert (
        "lapse@2 is the current version. It was promoted by hand. It is pinned"
        in page.inner_text("body")
    )
    assert page.locator("h2:text('Versions') ~ div").first.locator("tr").count() == 1 + 3
    assert result["settings"]["metric"] in cli("models", "ls", *at)[1]


def test_a_page_of_the_users_own_is_never_replaced(train_trees, store, tmp_path):
    (own := store.folder("models") / "index.html").write_text("mine")
    train_trees(Library(readers=200).export(tmp_path / "data", 400))
    assert own.read_text() == "mine" and (own.parent / "data/index.html").exists()
