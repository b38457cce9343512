"""Gathers the S3 client's settings from a Prefect block, the environment, or a profile in ~/.aws."""

import configparser
import os
from collections.abc import Mapping

from graphmill.runtime.addresses import credentials, from_block
from graphmill.runtime.errors import InputError

_SAME_NAMES = (
    *("access_key_id", "secret_access_key", "session_token", "skip_signature", "request_payer"),
    *("web_identity_token_file", "role_arn", "role_session_name", "metadata_endpoint"),
    *("container_credentials_relative_uri", "container_credentials_full_uri"),
    *("container_authorization_token_file", "virtual_hosted_style_request"),
)
_SETTINGS = {f"AWS_{name.upper()}": name for name in _SAME_NAMES} | {
    "AWS_DEFAULT_REGION": "region",
    "AWS_REGION": "region",
    "AWS_ENDPOINT": "endpoint",
    "AWS_ENDPOINT_URL": "endpoint",
    "AWS_ENDPOINT_URL_S3": "endpoint",
}
"""The client's name for each variable. Of two with one name, the later wins."""
AWS_VARIABLES = *_SETTINGS, "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"
_WAYS_TO_SIGN_IN = (
    {"access_key_id", "secret_access_key"},
    {"web_identity_token_file", "role_arn"},
    {"container_credentials_relative_uri"},
    {"container_credentials_full_uri", "container_authorization_token_file"},
    {"metadata_endpoint"},
)
"""Without all of one of these, the client would ask a cloud's metadata service unbidden."""


def _settings(variables: Mapping[str, str]) -> dict[str, str]:
    return {setting: variables[name] for name, setting in _SETTINGS.items() if name in variables}


def _can_sign_in(settings: dict[str, str]) -> bool:
    is_public = settings.get("skip_signature", "").lower() in ("true", "1", "yes", "on", "y")
    return is_public or any(way <= settings.keys() for way in _WAYS_TO_SIGN_IN)


def _profile(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the keys, the region and the endpoint of the profile that AWS_PROFILE names."""
    name, found = variables["AWS_PROFILE"], dict[str, str]()
    files = {
        variables.get("AWS_CONFIG_FILE", "~/.aws/config"): [name, f"profile {name}"],
        variables.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"): [name],
    }
    for file, sections in files.items():
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(os.path.expanduser(file))
        except (configparser.Error, UnicodeError):  # Its message would quote a line of the file.
            raise InputError(f"{file} cannot be read. Write it with `aws configure`.") from None
        for section in filter(parser.has_section, sections):
            for key, value in parser.items(section):
                found[f"AWS_{key.upper().removeprefix('AWS_')}"] = value
    settings = _settings(found)
    if "AWS_ROLE_ARN" in found or not _can_sign_in(settings):
        raise InputError(
            f"AWS_PROFILE is {name!r}, but {' and '.join(files)} give that profile no keys of its "
            "own. graphmill does not sign in or assume a profile's role. Run "
            '`eval "$(aws configure export-credentials --format env)"` first.'
        )
    return settings


def aws_settings(address: str) -> dict[str, str]:
    """Return the client's settings. A block's come before the environment's, and both before a profile's."""
    variables, in_block = credentials("AWS_"), _settings(from_block())
    settings = _settings(variables)
    if "AWS_PROFILE" in from_block() and not _can_sign_in(in_block):
        in_block = _profile(variables) | in_block
    elif "AWS_PROFILE" in variables and not _can_sign_in(settings):
        settings = _profile(variables) | settings
    if _can_sign_in(in_block):
        settings["skip_signature"] = "false"
    settings |= in_block
    if not _can_sign_in(settings):
        raise InputError(
            f"{address} needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE or, for a public bucket, AWS_SKIP_SIGNATURE=true."
        )
    if "endpoint" in settings:  # The client reads the environment too, and prefers this name.
        settings["aws_endpoint_url_s3"] = settings["endpoint"]
    return settings


def aws_variables(address: str) -> dict[str, str]:
    """Return the variables that give another process these settings, and blank any others that it has."""
    settings = aws_settings(address)
    return {name: settings.get(_SETTINGS.get(name, ""), "") for name in AWS_VARIABLES}
