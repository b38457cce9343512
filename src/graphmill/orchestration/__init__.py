"""All the code that talks to Prefect. Importing it sets environment variables for telemetry and folders."""

import os

from graphmill.runtime.user_folders import private_folder, redirect_if_unwritable

QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
# Prefect reports usage when it is imported, so this has to come first.
for _name, _value in QUIET.items():
    os.environ.setdefault(_name, _value)
if os.path.expanduser("~") == "~":  # Prefect cannot be imported by a user who has no home at all
    os.environ["HOME"] = str(private_folder())
# Prefect's client makes its home as it is imported, and saves a failed run's error there.
if os.path.isdir(_home := os.path.expanduser(os.environ.get("PREFECT_HOME", "~/.prefect"))):
    redirect_if_unwritable("PREFECT_LOCAL_STORAGE_PATH", f"{_home}/storage")
else:
    redirect_if_unwritable("PREFECT_HOME", _home)
