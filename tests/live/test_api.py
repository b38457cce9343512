"""`graphmill api`, as a real process."""

import re
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from databases import save
from forked import until
from graphs import planted
from pairs import tastes

from graphmill import load_model

pytestmark = pytest.mark.bare
NODE = {"id": "new", **{f"f{j}": 0.5 * (j == 1) for j in range(8)}}
NEW = {"nodes": [NODE], "edges": [{"source": "new", "target": 1}, {"source": 4, "target": "new"}]}


@pytest.fixture
def start(command):
    def started(*arguments):
        process = command("api", *arguments, "--port", 0, wait=False, python=("-X", "importtime"))
        threading.Thread(target=lambda: logged.extend(process.stderr), daemon=True).start()
        address = re.search(r"http://[\d.]+:\d+", process.stdout.readline())
        assert address, [each for each in logged if "import time" not in each]
        return process, httpx.Client(base_url=address[0], trust_env=False, timeout=120)

    started.logged = logged = []
    return started


def raw(client, head):
    """Open a connection, and send the head of a request without its body."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port))
    connection.sendall(
        b"POST /models/nodes/predict HTTP/1.1\r\nHost: localhost\r\n" + head + b"\r\n\r\n"
    )
    return connection


def test_the_service(start, train, train_links, train_kge, store, cli, tmp_path, request):
    data = planted().write_tables(tmp_path / "data")
    first = train(data, name="nodes")
    train_links(tastes(), name="shop"), train_kge(tastes(), name="facts")
    limits = "--max-body", "64KiB", "--max-rows", 50, "--max-waiting", 6
    process, client = start("nodes", "shop", "facts@1", *limits)

    def post(route, status=200, model="nodes", **body):
        answer = client.post(f"/models/{model}/{route}", json=body)
        assert answer.status_code == status, answer.text
        return answer.json()

    # Each route answers as Python does.
    model = load_model(first["model_path"])
    with model.open() as live:
        expected = {"model": "nodes@1", "results": live.predict(**NEW).to_dicts()}
        assert post("predict", **NEW) == expected
        assert post("predict", ids=[3, "4"])["results"] == live.predict([3, 4]).to_dicts()
    assert post("similar", id=3, top=2)["results"] == model.similar(3, top=2)
    assert post("explain", id=3)["features"] == model.explain(3)["features"]
    assert [x["rank"] for x in post("recommend", model="shop", ids=["u1"], top=2)["results"]] == [
        1,
        2,
    ]
    assert "new user" in post("recommend", model="shop", ids=["nobody"])["notes"][0]
    facts = load_model("facts", store.root).query(subject="u1")
    assert post("query", model="facts", subject="u1") == {"model": "facts@1", "results": facts}
    assert client.get("/health").json()["models"]["nodes"] == "nodes@1"
    assert not any(re.search(r"\| +prefect\b", line) for line in start.logged)
    assert {x.laddr.ip for x in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}

    # Bad input names its field, and the limits hold.
    for route, body, field in [
        ("predict", {"ids": "3"}, "ids"),
        ("predict", {"ids": [3], "node": []}, "node"),
        ("predict", {"ids": [{}]}, "ids"),
        ("predict", {"nodes": [NODE | {"f2": "high"}]}, "nodes"),
        ("predict", NEW | {"edges": [{"source": "new", "target": "gone"}]}, "edges"),
        ("similar", {"id": "gone"}, "id"),
        ("explain", {"id": 3, "top": 0}, "top"),
    ]:
        assert post(route, 422, **body)["detail"][0]["loc"][:2] == ["body", field]
    assert client.post("/models/nodes/predict", content=b"{oops").status_code == 422
    post("recommend", 422, ids=[1]), post("predict", 404, model="other", ids=[1])
    post("predict", 413, ids=[1] * 51)
    assert (
        client.post("/models/nodes/predict", content=iter([b" " * 40_000] * 2)).status_code == 413
    )
    with raw(client, b"Content-Length: 999999999") as large:
        assert b" 413 " in large.recv(100)
    assert client.get("/health", headers={"Host": "example.test"}).status_code == 403
    waiting = [raw(client, b"Content-Length: 10") for _ in range(6)]
    until(lambda: "graphmill_waiting_requests 6.0" in client.get("/metrics").text)
    post("predict", 429, ids=[1])
    [each.close() for each in waiting]
    until(lambda: "graphmill_waiting_requests 0.0" in client.get("/metrics").text)
    counted = 'graphmill_requests_total{model="nodes",route="predict",status="200"} 2.0'
    assert counted in client.get("/metrics").text

    # It follows a promotion and a roll-back, and no request is dropped.
    seen, done = [], threading.Event()

    def ask_again_and_again():
        while not done.wait(0.01):
            seen.append(post("predict", **NEW))

    with ThreadPoolExecutor(2) as pool:
        asking = [pool.submit(ask_again_and_again) for _ in range(2)]
        try:
            second = train(data, name="nodes", seed=1, margin=1)
            until(lambda: seen[-1]["model"] == "nodes@2", 30)
            cli("models", "promote", "nodes@1", "--store", store.root)
            until(lambda: seen[-1]["model"] == "nodes@1", 30)
            Path(second["model_path"], "weights.safetensors").write_bytes(b"damaged")
            state = store.root / "models/nodes/promoted.json"
            state.write_text(state.read_text().replace('"version": 1', '"version": 2'))
            until(lambda: "damaged" in client.get("/health").text, 30)
        finally:
            done.set()
        [each.result() for each in asking]
    assert all((each == expected) == (each["model"] == "nodes@1") for each in seen)
    assert post("predict", **NEW) == expected

    # The page works without any other host.
    if shutil.which("chromium"):
        page, asked = request.getfixturevalue("page"), []
        page.on("request", lambda each: asked.append(each.url))
        page.goto(f"{client.base_url}/docs")
        page.set_viewport_size({"width": 360, "height": 800})
        for form in page.locator("form[data-method=POST]").all():
            form.locator("option").first.wait_for(state="attached")
            for name in form.locator("option").all_inner_texts():
                form.locator("select").select_option(name), form.locator("button").click()
                form.locator("pre").get_by_text(re.compile(r"^\d{3}")).wait_for()
                said = form.locator("pre").inner_text()
                assert said.startswith("200") and f'"{name}' in said, said
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        form = page.locator("form[data-path$=predict]")
        form.locator("select").select_option("nodes")
        form.locator("textarea").fill('{"ids": ["<b>x</b>"]}')
        form.locator("button").click()
        form.get_by_text("'<b>x</b>' is not a node").wait_for()
        assert all(each.startswith(str(client.base_url)) for each in asked)
    assert len(client.get("/openapi.json").json()["paths"]) == 7
    process.terminate()
    assert process.wait(30) == 0
    if shutil.which("chromium"):
        form.locator("button").click(), form.get_by_text("The service did not answer.").wait_for()


def test_a_token_guards_every_answer_and_any_other_address_needs_one(
    start, train_kge, cli, monkeypatch
):
    folder = train_kge(tastes())["model_path"]
    status, said = cli("api", folder, "--host", "0.0.0.0")
    assert status == 2 and "GRAPHMILL_API_TOKEN" in said
    monkeypatch.setenv("GRAPHMILL_API_TOKEN", "let me in")
    _, client = start(folder)
    for token, status in ((None, 401), ("wrong", 401), ("let me in", 200)):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        answers = client.post("/models/graph/query", json={"subject": "u1"}, headers=headers)
        assert answers.status_code == client.get("/metrics", headers=headers).status_code == status
        assert bool(client.get("/health", headers=headers).json()["models"]) == (status == 200)


def test_the_service_follows_sound_data_while_its_version_stays(
    start, train_links, store, cli, tmp_path
):
    pairs = tastes(300)

    def night(users):
        return train_links(save(tmp_path / "shop", {"pairs": pairs[: 10 * users]}), epochs=1)

    def ask(client):
        return client.post("/models/shop/recommend", json={"ids": ["u299"]}).json()

    night(280)
    cli("models", "promote", "shop@1", "--pin", "--store", store.root)
    _, client = start("shop")
    assert "data" not in ask(client) and "new user" in ask(client)["notes"][0]
    night(300)
    until(lambda: client.get("/health").json()["data"] == {"shop": "shop@2"}, 60)
    night(50)
    cli("store", "gc", "--keep", 1, "--max-size", "1B", "--store", store.root)
    followed = ask(client)
    assert (followed["model"], followed["data"], "notes" in followed) == ("shop@1", "shop@2", False)

    pairs.write_csv(given := tmp_path / "given.csv")
    _, client = start("shop@1", "--data", given)
    assert ask(client) == followed | {"data": str(given)}
    assert client.post("/models/shop/similar", json={"id": "u299", "kind": "user"}).is_success
