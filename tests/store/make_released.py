"""Write released/release-N: generated data, a store with a model of each kind, and what they gave.

Run it once for each release, and never again: later releases have to open it as it is.
"""

import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from databases import CHURN, day, save, store_tables
from graphs import planted
from triples import ring, write

import graphmill
from graphmill import (
    DatabaseOptions,
    GnnConfig,
    KgeConfig,
    LinkConfig,
    QuantizeConfig,
    RelationalConfig,
    Resources,
    SageConfig,
    TransformerConfig,
)
from graphmill.orchestration.server import embedded_server
from graphmill.store.store import Store


def main(home):
    nodes, facts = home / "data" / "nodes", write(home / "data" / "facts.tsv", ring(24))
    planted(60, 4).write_tables(nodes, ids=[f"n{i}" for i in range(60)])
    bought = [(str(user), str(user * step % 7)) for user in range(20) for step in (1, 2, 3)]
    pairs = write(home / "data" / "pairs.csv", [("user", "item"), *bought], ",")
    rated = [(f"u{i % 30}", f"b{i * i % 23}", f"{day(i / 4):%F %T}") for i in range(400)]
    ratings = write(home / "data" / "ratings.csv", [("user", "item", "time"), *rated], ",")
    shop, question = save(home / "data" / "shop", store_tables(20, 150)), DatabaseOptions(**CHURN)
    relational = RelationalConfig(hidden=4, epochs=3, model="blend")
    flows, given = graphmill.flows, {"resources": Resources(store=home / "store", device="cpu")}
    sage, codes = SageConfig(hidden=4, epochs=3), QuantizeConfig(block_size=2, centroids=8)
    with embedded_server(Store(home / "server")) as url:
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with temporary_settings({PREFECT_API_URL: url}):
            flows.train_sage(nodes, sage, name="sage", **given)
            flows.train_sage(nodes, sage, name="codes", quantize=codes, **given)
            transformer = TransformerConfig(hidden=4, heads=2, layers=1, epochs=3)
            flows.train_transformer(nodes, transformer, name="transformer", **given)
            flows.train_gnn(
                nodes, GnnConfig(network="gcn", hidden=4, epochs=3), name="gnn", **given
            )
            flows.train_links(ratings, LinkConfig(width=64, epochs=3), name="links", **given)
            flows.train_relational(shop, relational, name="relational", read=question, **given)
            flows.train_kge(pairs, KgeConfig(width=4, epochs=3), name="pairs", **given)
            flows.train_kge(facts, KgeConfig(width=4, epochs=3), name="kge", **given)
    (outputs := home / "outputs").mkdir()
    for name in ("sage", "codes", "transformer", "gnn", "relational"):
        model = graphmill.load_model(name, home / "store")
        model.predict(outputs / f"{name}.csv", probabilities=True)
    write(asked := home / "data" / "queries.tsv", [("e0", "r0"), ("e5", "r2")])
    graphmill.load_model("kge", home / "store").query_file(asked, outputs / "kge.csv", top=3)
    graphmill.load_model("pairs", home / "store").export(outputs / "pairs.csv")
    graphmill.load_model("links", home / "store").recommend(outputs / "links.csv", top=3)
    for manifest in home.glob("store/models/*/*/manifest.json"):  # which say where the data lay
        manifest.write_text(manifest.read_text().replace(f"{home}/", ""))
    left_out = shutil.ignore_patterns("server", "inputs", "locks", "scratch", "report.html")
    name = f"release-{metadata.version('graphmill')}"
    shutil.copytree(home, Path(__file__).with_name("released") / name, ignore=left_out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
