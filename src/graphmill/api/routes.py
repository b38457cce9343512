"""Defines the service's routes. Each model's work runs on a thread, off the event loop."""

import asyncio
from collections.abc import Callable
from importlib import metadata
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from graphmill.api import bodies
from graphmill.api.gate import Gate, Metrics, answer, refusal
from graphmill.api.limits import Service
from graphmill.api.page import page_of
from graphmill.api.served import ServedModels
from graphmill.prediction.live_model import OpenVersion
from graphmill.prediction.requests import PredictRequest, QueryRequest, RecommendRequest, rows_of
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.memory import BudgetError
from graphmill.runtime.progress import keeping_notes
from graphmill.tables.given_rows import about, as_name
from graphmill.tables.writing.result_file import Columns

_Work = Callable[[OpenVersion], dict[str, Any]]


def _results(columns: Columns) -> dict[str, Any]:
    return {"results": rows_of(columns)}


def _bad_input(_: Request, error: Exception) -> Response:
    """Answer in FastAPI's form for invalid input, but without that input, which may be large."""
    if isinstance(error, RequestValidationError):
        found = [{key: each[key] for key in ("loc", "msg", "type")} for each in error.errors()[:20]]
    elif isinstance(error, BudgetError):
        return refusal(503, f"The service has too little memory for this. {error}")
    else:
        field = error.field.split(".", 1) if isinstance(error, FieldError) else []
        found = [{"loc": ["body", *field], "msg": str(error), "type": "value_error"}]
    return answer({"detail": found}, 422)


def application(models: ServedModels, service: Service) -> Gate:
    app = FastAPI(
        title="graphmill",
        version=metadata.version("graphmill"),
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    metrics = Metrics()
    for kind in (RequestValidationError, InputError):
        app.add_exception_handler(kind, _bad_input)
    for name, each in models.by_name.items():
        metrics.version.labels(name).set_function(each.version_number)

    async def run(request: Request, name: str, body: bodies.Body, work: _Work) -> Response:
        """Check the request, and answer with what `work` gets from the model of this name."""
        if not (served := models.find(name)):
            names = ", ".join(models.by_name)
            raise HTTPException(404, f"No model has this name. These are served: {names}.")
        request.scope["labels"] = name, request.scope["path"].rpartition("/")[2]
        if body.size() > service.max_rows:
            limit = f"--max-rows is {service.max_rows:,}"
            return refusal(413, f"The request has {body.size():,} ids and rows, and {limit}.")

        def answered() -> Response:
            with keeping_notes() as notes, served.using() as opened:
                data = {} if opened.has_own_data else {"data": opened.origin}
                found = {"model": opened.name} | data | work(opened)
            return answer(found | ({"notes": notes} if notes else {}))

        is_slow = isinstance(body, bodies.Similar | bodies.Explain)
        lane = models.slow_lane if is_slow else served.lanes
        return await asyncio.get_running_loop().run_in_executor(lane, answered)

    @app.post("/models/{name}/predict", response_model=bodies.Results)
    async def predict(name: str, body: bodies.Predict, request: Request) -> Response:
        """Score stored or new nodes or entities, or some links. New rows are not stored."""
        task = PredictRequest(**vars(body))
        return await run(request, name, body, lambda opened: _results(opened.predict(task)))

    @app.post("/models/{name}/recommend", response_model=bodies.Results)
    async def recommend(name: str, body: bodies.Recommend, request: Request) -> Response:
        """Find each user's best items."""
        task = RecommendRequest(**vars(body))
        return await run(request, name, body, lambda opened: _results(opened.recommend(task)))

    @app.post("/models/{name}/query", response_model=bodies.Results)
    async def query(name: str, body: bodies.Query, request: Request) -> Response:
        """Find the likeliest tails or heads in a knowledge graph."""
        task = QueryRequest(**vars(body))
        return await run(request, name, body, lambda opened: _results(opened.query(task)))

    @app.post("/models/{name}/similar", response_model=bodies.Results)
    async def similar(name: str, body: bodies.Similar, request: Request) -> Response:
        """Find the others whose embeddings are most like one's."""

        def work(opened: OpenVersion) -> dict[str, Any]:
            with about("id"):
                return {"results": opened.similar(as_name(body.id, "id"), body.top, body.kind)}

        return await run(request, name, body, work)

    @app.post("/models/{name}/explain", response_model=bodies.Explanation)
    async def explain(name: str, body: bodies.Explain, request: Request) -> Response:
        """Show the columns, and the neighbors or rows, behind one prediction."""

        def work(opened: OpenVersion) -> dict[str, Any]:
            with about("id"):
                return opened.explain(as_name(body.id, "id"), body.time, body.top)

        return await run(request, name, body, work)

    @app.get("/health")
    async def health(request: Request) -> Response:
        """Say that the service answers, which versions it serves on which data, and why any is behind."""
        served = models.by_name.items() if request.scope["trusted"] else ()
        found = {"status": "ok", "models": {name: each.current.name for name, each in served}}
        found["data"] = {name: each.current.origin for name, each in served}
        problems = {name: each.problem for name, each in served if each.problem}
        return answer(found | ({"problems": problems} if problems else {}))

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Give the counts of requests, their times and the memory in use, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(page_of(app.openapi()))

    @app.get("/examples", include_in_schema=False)
    def examples() -> Response:
        """Give the page a request that each model can answer, for each route that suits it."""
        found = {}
        for name, served in models.by_name.items():
            with served.using() as opened:
                found[name] = opened.examples()
        return answer(found)

    return Gate(app, service, metrics)
