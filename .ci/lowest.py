"""Print the oldest release of each dependency that pyproject.toml allows, as requirements for pip."""

import tomllib
from pathlib import Path

EXTRAS = "api", "delta", "postgres", "s3"

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = (line for name in EXTRAS for line in project["optional-dependencies"][name])
for line in (*project["dependencies"], *extras):
    name, bounds = line.split(">=")
    print(f"{name}=={bounds.partition(',')[0]}")
