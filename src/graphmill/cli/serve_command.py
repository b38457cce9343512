"""`graphmill serve` runs Prefect's server and UI, and jobs on their schedules."""

import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphmill.cli.output import PrintedNotes, say
from graphmill.orchestration.runs.labels import data_in
from graphmill.runtime.addresses import address_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import listening
from graphmill.runtime.resources import store_folder
from graphmill.store.registry import check_name, name_for
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetching

if TYPE_CHECKING:
    from graphmill.orchestration.deployments import ServedJob


def _checked_job(path: Path, home: Store) -> "ServedJob":
    """Check a job file and its schedule now, so that a mistake does not wait for the first run."""
    from graphmill.cli.job_file import read_job_file
    from graphmill.orchestration.deployments import ServedJob, cron_schedule
    from graphmill.orchestration.job_flow import job_flow

    file = read_job_file(path)
    flow, resources = job_flow(file.engine), file.arguments["resources"]
    resources = replace(resources, store=resources.store or home.root)
    arguments = file.arguments | {"resources": resources}
    try:
        schedule = cron_schedule(file.schedule, file.timezone) if file.schedule else None
        # Remote data and credentials are left for a run to fetch.
        if address_of(arguments["data"]) or arguments.get("credentials"):
            name = check_name(arguments.get("name") or name_for(Path(data_in(arguments).stem)))
        else:
            with fetching():
                name = flow.check(**arguments).name
        return ServedJob(path, flow, name, arguments | {"name": name}, schedule)
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None


def serve(*jobs: Path, port: int = 4200, store: Path | None = None) -> None:
    """Run Prefect's server and UI on this machine only, and jobs on their schedules.

    Args:
        jobs: Job files. One without a schedule runs when you start it in the UI.
        port: The port to listen on; 0 takes a free one.
        store: The store. Default: the first job's, $GRAPHMILL_STORE, or .graphmill.
    """
    from graphmill.cli.job_file import read_job_file
    from graphmill.orchestration.server import describe_failure, store_server
    from graphmill.orchestration.server_home import server_home

    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}, but must be from 0 to 65535.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    first = read_job_file(jobs[0]).arguments["resources"].store if jobs else None
    home = Store(store_folder(store or first))

    from graphmill.orchestration.deployments import Deployment, check_distinct
    from graphmill.orchestration.schedules import serve_jobs

    served = [Deployment(each, lambda path: _checked_job(path, home)) for each in jobs]
    check_distinct([each.job for each in served])
    with suppress(KeyboardInterrupt), listening(PrintedNotes()), store_server(home, port) as server:

        def ready() -> None:
            say(f"Prefect's UI is at {server.url.removesuffix('/api')}. Stop it with Ctrl-C.")
            for each in served:
                say(f"  {each.job.describe()}")
            say(f"The models' pages are at {server.url.removesuffix('/api')}/models.")

        serve_jobs(home, served, server, ready)
        if server.has_stopped():
            raise OSError(describe_failure(server_home(home)))
    if any(each.job.schedule for each in served):
        say("The schedules are paused until `graphmill serve` runs again.")
