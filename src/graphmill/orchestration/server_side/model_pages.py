"""Serves the store's pages of models, and their versions' reports, beside Prefect's UI."""

import re
from pathlib import Path
from typing import Any

from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response

from graphmill.store.ownership import PAGE, REPORT

_NAME = r"\w[\w.-]*"
_FOLDER = re.compile(rf"/models(/{_NAME})?/?")
_FILE = re.compile(rf"/models/(({_NAME}/)?{PAGE}|{_NAME}/\d+/{REPORT})")
_HEADERS = {
    "Cache-Control": "no-store",
    # Whoever can write to the store must not thereby run a script beside Prefect's API.
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'",
}


class WithModelPages:
    """An ASGI application that answers for `/models`, and passes all else on. No other file is served."""

    def __init__(self, app: Any, models: Path) -> None:
        self._app, self._models = app, models

    def _response(self, path: str) -> Response:
        if found := _FILE.fullmatch(path):
            if (file := self._models / found[1]).is_file() and not file.is_symlink():
                return FileResponse(file, headers=_HEADERS)
        elif _FOLDER.fullmatch(path):
            return RedirectResponse(f"{path.rstrip('/')}/{PAGE}")
        return PlainTextResponse("There is no such page. A model gets one from its first run.", 404)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        is_ours = scope["type"] == "http" and f"{scope['path']}/".startswith("/models/")
        await (self._response(scope["path"]) if is_ours else self._app)(scope, receive, send)
