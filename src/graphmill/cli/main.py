"""The entry point: parses the command, and turns errors into one message and an exit status."""

import atexit
import gc
import logging
import os
import sys
import traceback
from contextlib import suppress

from cyclopts import CycloptsError

from graphmill.runtime import errors, importing
from graphmill.runtime.addresses import redacted
from graphmill.runtime.errors import InputError
from graphmill.runtime.systems import unsupported_system


def _run(arguments: list[str] | None) -> int:
    if problem := unsupported_system():
        print(problem, file=sys.stderr)
        return 2
    errors.speaks_of_flags = True
    from graphmill.cli.commands import app
    from graphmill.cli.help import asks_for_help, help_text
    from graphmill.runtime.disk import explaining_failed_writes

    words = sys.argv[1:] if arguments is None else arguments
    if asks_for_help(app, words):
        print(help_text(app, words))
        return 0
    # The command reports for itself. Prefect's logs still go to its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    try:
        with explaining_failed_writes("A file"):
            status = app(
                arguments, exit_on_error=False, print_error=False, result_action="return_value"
            )
    except CycloptsError as error:
        command = " ".join(("graphmill", *app.parse_commands(words)[0]))
        print(f"{redacted(str(error))}\nSee `{command} --help`.", file=sys.stderr)
        return 2
    except InputError as error:
        print(redacted(str(error)), file=sys.stderr)
        return 2
    except OSError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on from here.", file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return int(status or 0)


def _end_process(statuses: list[int]) -> None:
    """End the process once all other exit handlers have run, before Python takes itself apart.

    Python stops a library's background thread wherever it then is, and inside compiled code that
    aborts the process, whatever the command's own status was.
    """
    if statuses:
        logging.shutdown()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(statuses[0])


def main(arguments: list[str] | None = None) -> int:
    """Run a command. Without `arguments` it reads the command line, and has the process end by `os._exit`."""
    if arguments is not None:
        return _run(arguments)
    # Loading the libraries makes a million objects and no garbage. Searching them again and again
    # would take a second.
    gc.set_threshold(100_000)
    importing.is_command = True
    statuses: list[int] = []
    atexit.register(_end_process, statuses)  # the first handler runs last
    statuses.append(_run(None))
    return statuses[0]
