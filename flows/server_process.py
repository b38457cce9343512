"""The server's own process. It serves an inherited socket, and stops when its input closes.

Its input is a pipe from the job, so it stops even if the job is killed.
"""

import asyncio
import gc
import os
import socket
import sys
import threading

from filelock import FileLock


def main() -> None:
    gc.disable()  # importing makes a million objects and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral="--ui" not in sys.argv, final=True)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))

    def stop_with_parent() -> None:
        sys.stdin.buffer.read()
        server.should_exit = True

    async def serve() -> None:
        # Two servers that start on one store must not migrate its database at once.
        with FileLock("starting.lock"):
            serving = asyncio.create_task(server.serve([socket.socket(fileno=int(sys.argv[1]))]))
            while not (server.started or serving.done()):
                await asyncio.sleep(0.02)
        await serving
        os._exit(0)  # all is recorded, and unloading Prefect takes a second

    threading.Thread(target=stop_with_parent, daemon=True).start()
    asyncio.run(serve())


if __name__ == "__main__":
    main()
