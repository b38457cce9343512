"""Print the oldest release of each dependency that pyproject.toml allows, as requirements for pip."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

EXTRAS = "api", "delta", "postgres", "s3"

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = (line for name in EXTRAS for line in project["optional-dependencies"][name])
for each in map(Requirement, [*project["dependencies"], *extras]):
    (lowest,) = (bound.version for bound in each.specifier if bound.operator == ">=")
    print(f"{each.name}=={lowest}")
