"""That requirements.lock pins what pyproject.toml asks for, on every Python that it admits."""

import tomllib
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LINES = (ROOT / "requirements.lock").read_text().splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]


def test_every_dependency_is_pinned_within_its_range():
    for text in sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"]):
        wanted = Requirement(text)
        pins = [p for p in PINS if canonicalize_name(p.name) == canonicalize_name(wanted.name)]
        versions = [clause.version for pin in pins for clause in pin.specifier]
        assert versions and all(version in wanted.specifier for version in versions), text


def test_the_pinned_versions_install_on_the_oldest_python():
    oldest, pins = PROJECT["requires-python"].removeprefix(">="), set(map(str, PINS))
    installed = [d for d in distributions() if f"{d.name}=={d.version}" in pins]
    needs = {d.name: d.metadata.get("Requires-Python", "") for d in installed}
    assert needs and not [name for name, need in needs.items() if oldest not in SpecifierSet(need)]
