"""The server's own process. It serves an inherited socket, and stops when its input closes.

Its input is a pipe from the job, so it stops even if the job is killed. It runs in the server's home.
"""

import asyncio
import gc
import os
import socket
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock


def main() -> None:
    gc.disable()  # importing makes a million objects and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    from graphmill.orchestration.server_side.database import prepare_database
    from graphmill.orchestration.server_side.late_runs import keep_recording, record_late_runs
    from graphmill.orchestration.server_side.retrying import (
        RetryingWhenBusy,
        lock_first_when_repeating,
    )

    with_ui = "--ui" in sys.argv
    lock_first_when_repeating()
    app: Any = RetryingWhenBusy(create_app(ephemeral=not with_ui))
    if with_ui:
        from graphmill.orchestration.server_side.model_pages import WithModelPages

        app = WithModelPages(app, Path(sys.argv[-1]))
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))

    async def serve() -> None:
        # Two servers that start on one store must not migrate its database at once.
        with FileLock("starting.lock"):
            await prepare_database()
            if with_ui:  # so that the history is whole when the UI opens
                await record_late_runs()
            serving = asyncio.create_task(server.serve([socket.socket(fileno=int(sys.argv[1]))]))
            while not (server.started or serving.done()):
                await asyncio.sleep(0.02)
        recording = asyncio.create_task(keep_recording())
        parent_gone = asyncio.create_task(asyncio.to_thread(sys.stdin.buffer.read))
        await asyncio.wait([serving, parent_gone], return_when=asyncio.FIRST_COMPLETED)
        server.should_exit = with_ui
        # A job's own server has answered its last request, and uvicorn would only sleep before this.
        await (serving if with_ui or serving.done() else server.lifespan.shutdown())
        recording.cancel()
        os._exit(0)  # all is recorded, and unloading Prefect takes a second

    asyncio.run(serve())


if __name__ == "__main__":
    main()
