"""Print pip constraints that hold each dependency at the lowest version that we declare."""

import re
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def user_requirements():
    extras = PROJECT["optional-dependencies"]
    optional = [line for extra, lines in extras.items() if extra != "dev" for line in lines]
    return PROJECT["dependencies"] + optional


def pinned(requirement):
    found = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
    if not found:
        raise ValueError(f"{requirement}: declares no lowest version")
    return f"{found[1]}=={found[2]}"


if __name__ == "__main__":
    print(*map(pinned, user_requirements()), sep="\n")
