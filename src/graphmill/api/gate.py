"""ASGI middleware that checks each request's token, limits the load, and records metrics."""

import asyncio
import hmac
import json
import time
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphmill.api.limits import TOKEN, Service, is_loopback

OPEN_PATHS = "/", "/docs", "/openapi.json", "/health"
BODY_SECONDS = 30
BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0


def answer(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    text = json.dumps(content, default=lambda moment: moment.isoformat(), allow_nan=False)
    return Response(text, status, headers, "application/json")


def refusal(status: int, cause: str, **headers: str) -> Response:
    spelled = {name.replace("_", "-"): value for name, value in headers.items()}
    return answer({"detail": cause}, status, spelled)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["model", "route"]
        self.requests = Counter(
            "graphmill_requests", "Requests answered.", [*labels, "status"], registry=registry
        )
        self.seconds = Histogram(
            "graphmill_request_seconds",
            "Time to answer.",
            labels,
            registry=registry,
            buckets=BUCKETS,
        )
        self.waiting = Gauge("graphmill_waiting_requests", "Requests under way.", registry=registry)
        self.version = Gauge(
            "graphmill_model_version", "The version served.", ["model"], registry=registry
        )


class Gate:
    def __init__(self, app: ASGIApp, service: Service, metrics: Metrics) -> None:
        self._app, self._service, self._metrics = app, service, metrics
        self._token, self._most_bytes = service.token, service.body_bytes
        self._waiting = self._bytes = 0
        metrics.waiting.set_function(lambda: self._waiting)

    def _refuse_caller(self, scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
        """Return a refusal or None, and set `scope["trusted"]`, which lets a route name the models."""
        if self._token:
            given = headers.get(b"authorization", b"").partition(b" ")[2].strip()
            scope["trusted"] = hmac.compare_digest(given, self._token.encode())
            if not (scope["trusted"] or scope["path"] in OPEN_PATHS):
                cause = "Send the header Authorization: Bearer TOKEN."
                return refusal(401, cause, WWW_Authenticate="Bearer")
            return None
        # A web page can reach a loopback port under its own site's name, and then read the answers.
        host = headers.get(b"host", b"localhost").decode("latin-1")
        scope["trusted"] = True
        if is_loopback(host) or is_loopback(host.rpartition(":")[0]):
            return None
        cause = f"To be called under any name but localhost, the service needs {TOKEN}."
        return refusal(403, cause)

    def _refuse_load(self, size: int, more: int) -> Response | None:
        """Refuse a body of `size` bytes if it is too much. `more` of them are not in `_bytes` yet."""
        if size > self._most_bytes:
            return refusal(413, f"The body is larger than --max-body, {self._service.max_body}.")
        if self._waiting > self._service.max_waiting or self._bytes + more > 2 * self._most_bytes:
            return refusal(429, "Too many requests are waiting. Try again soon.", Retry_After="1")
        return None

    async def _admit(self, scope: Scope, receive: Receive, send: Send, declared: int) -> None:
        """Read the whole body within the limits, and then pass the request on or refuse it."""
        body = bytearray()
        self._waiting += 1
        try:
            refused, has_more = self._refuse_load(declared, declared), True
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    while has_more and not refused:
                        if (message := await receive())["type"] != "http.request":
                            return
                        chunk = message.get("body", b"")
                        body += chunk
                        self._bytes += len(chunk)
                        refused = self._refuse_load(len(body), 0)
                        has_more = message.get("more_body", False)
            except TimeoutError:
                refused = refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.")

            async def again() -> Message:
                return {"type": "http.request", "body": bytes(body)}

            await (refused or self._app)(scope, again, send)
        finally:
            self._waiting, self._bytes = self._waiting - 1, self._bytes - len(body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, headers = time.perf_counter(), dict(scope["headers"])

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["method"] == "POST":
                labels = scope.get("labels", ("", ""))
                self._metrics.requests.labels(*labels, message["status"]).inc()
                self._metrics.seconds.labels(*labels).observe(time.perf_counter() - start)
            await send(message)

        if refused := self._refuse_caller(scope, headers):
            await refused(scope, receive, counting)
        elif scope["method"] == "POST":
            # The body is JSON whatever its sender calls it, as curl calls it a form.
            headers[b"content-type"] = b"application/json"
            scope["headers"] = list(headers.items())
            await self._admit(scope, receive, counting, int(headers.get(b"content-length", 0)))
        else:
            await self._app(scope, receive, send)
