"""Builds the string with which to connect to PostgreSQL, and words its errors. This loads no driver."""

from urllib.parse import quote

from graphmill.runtime.addresses import credentials, from_block, parameters_in, redacted, secrets_of

_SAME_NAMES = (
    *("host", "hostaddr", "port", "user", "password", "passfile", "service", "options"),
    *("connect_timeout", "sslmode", "sslnegotiation", "sslcert", "sslkey", "sslcertmode"),
    *("sslpassword", "sslrootcert", "sslcrl", "sslcrldir", "sslsni", "requirepeer"),
    *("gssencmode", "krbsrvname", "gsslib", "gssdelegation"),
)
_OTHER_NAMES = (
    *("channel_binding", "require_auth", "target_session_attrs", "load_balance_hosts"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
)
PG_VARIABLES = (
    {f"PG{name.upper()}": name for name in _SAME_NAMES}
    | {f"PG{name.upper().replace('_', '')}": name for name in _OTHER_NAMES}
    | {"PGDATABASE": "dbname", "PGAPPNAME": "application_name"}
)
"""libpq's parameter for each variable. It has no variable for `sslpassword`, so that one is ours."""


def connection_string(address: str) -> str:
    """Return the address with its secrets, and with each variable that it does not overrule."""
    # libpq reads the rest of the environment by itself.
    variables = credentials("PGSSLPASSWORD") | credentials("PGCONNECT_TIMEOUT") | from_block()
    in_address = parameters_in(address)
    more = {"connect_timeout": "15"}
    more |= {name: variables[key] for key, name in PG_VARIABLES.items() if key in variables}
    more = {name: value for name, value in more.items() if name not in in_address}
    more |= secrets_of(address)
    more["client_encoding"] = "UTF8"  # The driver passes text on as it comes.
    query = "&".join(f"{name}={quote(value, safe='')}" for name, value in more.items())
    return f"{address}{'&' if '?' in address else '?'}{query}"


def cause_of(error: Exception) -> str:
    """Return the server's or the driver's reason, without the query and any secret."""
    text = " ".join(redacted(str(error)).rpartition("[libpq]")[2].split())
    text = text.partition("Query was")[0][:300].rstrip(". ")
    return f"{text}. Give the password in PGPASSWORD" if "password" in text else text
