"""Trying a request again when SQLite refuses it.

Prefect's transactions read before they write. SQLite refuses such a write at once if another
transaction has written in between, and Prefect answers 503. Its own client then tries again, but a
browser does not. The refused transaction has been rolled back, so it is safe to repeat. The repeat takes
the write lock as it begins, so it waits its turn and cannot be refused again.
"""

import asyncio
import random
import time
from contextvars import ContextVar
from typing import Any

from prefect.server.database.configurations import AioSqliteConfiguration
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BUSY = 503
PATIENCE_SECONDS = 20

_repeating = ContextVar("repeating", default=False)


def lock_first_when_repeating() -> None:
    """Patch Prefect in this process, so that a repeated request's transactions take the write lock first."""
    begin = AioSqliteConfiguration.begin_transaction

    def locking(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or _repeating.get())

    AioSqliteConfiguration.begin_transaction = locking  # type: ignore[method-assign]


class RetryingWhenBusy:
    """This ASGI middleware repeats a request while its answer is 503."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def _attempt(
        self, scope: Scope, request: list[Message], receive: Receive, send: Send
    ) -> bool:
        """Return whether it was answered. `request` has the messages so far, and gains any more."""
        unread, busy = list(request), False

        async def replay() -> Message:
            if unread:
                return unread.pop(0)
            message = await receive()
            request.append(message)
            return message

        async def send_unless_busy(message: Message) -> None:
            nonlocal busy
            busy = busy or message.get("status") == BUSY
            if not busy:
                await send(message)

        try:
            await self._app(dict(scope), replay, send_unless_busy)
        except Exception:  # Starlette raises an error again after it has answered for it
            if not busy:
                raise
        return not busy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, deadline = list[Message](), time.monotonic() + PATIENCE_SECONDS
        _repeating.set(False)
        while not await self._attempt(scope, request, receive, send):
            _repeating.set(True)
            if time.monotonic() > deadline:
                await send({"type": "http.response.start", "status": BUSY})
                return await send({"type": "http.response.body"})
            await asyncio.sleep(random.uniform(0.01, 0.1))
