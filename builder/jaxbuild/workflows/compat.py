"""`jaxbuild compat`: reading a project, or each package of an environment that uses jax."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from jaxbuild.checking.compat.dependents import dependents_in
from jaxbuild.checking.compat.fit import Fit, fit_of, together
from jaxbuild.checking.compat.sources import is_environment
from jaxbuild.checking.diagnosis.inventory import Copy, Inventory
from jaxbuild.formats.jax_names import load_names
from jaxbuild.support.errors import BadInput
from jaxbuild.support.wording import quote, some

_NAME_CODE = "Name Python files, notebooks or a folder that has some."


@dataclass(frozen=True)
class Verdict:
    fit: Fit
    release: Version | None
    """The release to judge the code on."""
    packages: list[tuple[Copy, Fit]] = field(default_factory=list)
    """In an environment. `fit` is then that of them all."""

    @property
    def passes(self) -> bool:
        if self.release:
            return self.release in self.fit.releases
        return bool(self.fit.releases)


def judge_paths(paths: Sequence[Path], release: str | None) -> Verdict:
    wanted = release_named(release) if release is not None else None
    missing = [str(path) for path in paths if not os.path.lexists(path)]
    if missing:
        raise BadInput(f"There is no file or folder {some(missing)}.", _NAME_CODE)
    fit = fit_of(paths, parse_all=True)
    environments = [path for path in paths if is_environment(path)]
    if environments and not fit.uses_jax:
        command = quote(["jaxbuild", "compat", "--env", environments[0]])
        raise BadInput(f"{environments[0]} is an environment.", f"For its packages, run: {command}")
    if fit.unread and not fit.files:
        file, fault = next(iter(fit.unread.items()))
        raise BadInput(f"No file could be read. {file}: {fault}.", _NAME_CODE)
    if not fit.files:
        raise BadInput(f"There is no Python code in {some(map(str, paths))}.", _NAME_CODE)
    return Verdict(fit, wanted)


def judge_environment(text: str, release: str | None) -> Verdict:
    """On `release`, or else on the jax that is installed there."""
    # Only an environment pays for importing this.
    from jaxbuild.checking.installed import InstalledEnvironment

    wanted = release_named(release) if release is not None else None
    existing = InstalledEnvironment.find(text)
    inventory = Inventory(existing.interpreter, existing.host, existing.sites, os.environ)
    if not wanted and "jax" in inventory.current:
        wanted = release_named(str(inventory.current["jax"].version))
    packages = [(each.copy, fit_of(each.files)) for each in dependents_in(inventory)]
    packages = [(copy, fit) for copy, fit in packages if fit.uses_jax or fit.unread]
    return Verdict(together(fit for _, fit in packages), wanted, packages)


def release_named(text: str) -> Version:
    """The table's release. A local version, such as that of a patched wheel, has its names."""
    releases = load_names().releases
    if text.strip().lower() == "latest":
        return releases[-1]
    try:
        version = Version(Version(text).public)
    except InvalidVersion:
        raise BadInput(
            f"'{text}' is not a version.", f"Give --jax a release, such as {releases[-1]}."
        ) from None
    if version in releases:
        return releases[releases.index(version)]
    if version > releases[-1]:
        raise BadInput(
            f"This jaxbuild knows the names of jax only up to {releases[-1]}, and not of {text}.",
            f"Upgrade jaxbuild, or use --jax {releases[-1]}.",
        )
    nearest = next(each for each in releases if each > version)
    raise BadInput(f"jax {text} is not a release.", f"The next one is --jax {nearest}.")
