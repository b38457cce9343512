"""Where the service listens, and how much it takes on. Importing this loads no server."""

import os
from dataclasses import dataclass
from ipaddress import ip_address

from graphmill.runtime.memory import parse_size
from graphmill.runtime.settings import at_least, between, check_settings, setting

TOKEN = "GRAPHMILL_API_TOKEN"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True, kw_only=True)
class Service:
    """Where the service listens, and how much it takes on."""

    host: str = setting("127.0.0.1", f"The address to listen on. Any but loopback needs ${TOKEN}.")
    port: int = setting(8000, "The port to listen on; 0 takes a free one.", between(0, 65536))
    max_body: str = setting("4MiB", "The largest request. A larger one gets 413.")
    max_rows: int = setting(
        10_000, "The most ids and rows in one request. More get 413.", at_least(1)
    )
    max_waiting: int = setting(
        128, "The most requests that are under way at once. A further one gets 429.", at_least(1)
    )

    def __post_init__(self) -> None:
        check_settings(self)
        parse_size(self.max_body, "--max-body")

    @property
    def body_bytes(self) -> int:
        return parse_size(self.max_body, "--max-body")

    @property
    def token(self) -> str | None:
        return os.environ.get(TOKEN) or None
