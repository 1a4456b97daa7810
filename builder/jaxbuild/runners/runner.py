"""What a runner is, the runner for this machine's own wheels, and running jobs here."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from jaxbuild.cache import Cache
from jaxbuild.catalog.checks import Isolation
from jaxbuild.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.environments import variables
from jaxbuild.environments.venvs import Contents, Installer, InstallTarget, venv_python, venv_site
from jaxbuild.runners.devices import has_usable, own_emulator
from jaxbuild.runners.driver import Driver, Interpreter, Job, Outcome
from jaxbuild.runners.fitness import Storage
from jaxbuild.sets.report import Evidence
from jaxbuild.support.host import Host, Python
from jaxbuild.support.progress import Advance
from jaxbuild.support.urls import redact


@dataclass(frozen=True)
class Capabilities:
    host: str
    """The system of the machine that does the work, such as linux-x86_64."""
    evidence: Evidence
    """The strongest that it can give."""
    has_device: bool = False
    """Whether it can use the recipe's accelerator."""
    description: str = ""
    """What each check's detail must name, such as an emulator and its version."""
    behind_emulator: bool = False
    """Whether scripts are slow, and cannot start other programs."""
    device: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """The recipe's [checks.device] table, if it was looked for on this machine."""

    @classmethod
    def of(cls, host: Host, emulator: str, has_device: bool) -> Self:
        """Of a machine that starts the wheels' Python itself, here or from a kit."""
        evidence = Evidence.EMULATED if emulator else Evidence.HARDWARE
        return cls(str(host), evidence, has_device, emulator)


@dataclass(frozen=True)
class Runner(ABC):
    capabilities: Capabilities

    @classmethod
    def find(cls, recipe: Recipe, host: Host) -> Self | None:
        """None if it is not for such wheels. Raises CannotRun if it is, and lacks a tool.

        It sets nothing up. A runner that only the user chooses need not define it.
        """
        return None

    @abstractmethod
    def interpreter(self, contents: Contents, python: Python, installer: Installer) -> Interpreter:
        """Install `contents`. Raises CannotRun, or NotInstallable if the wheels are at fault."""


@dataclass(frozen=True)
class Local(Runner):
    host: Host

    @classmethod
    def find(cls, recipe: Recipe, host: Host) -> Self | None:
        native = recipe.platform.runs_natively_on(host)
        return cls(this_machine(recipe, host), host) if native else None

    def interpreter(self, contents: Contents, python: Python, installer: Installer) -> Interpreter:
        target = InstallTarget(installer.interpreter(python, self.host), python)
        folder = installer.environment(contents, target)
        return Interpreter([venv_python(folder)], [venv_site(folder, python)])


def this_machine(recipe: Recipe, host: Host, emulator: str = "") -> Capabilities:
    """`emulator` names one that the system starts without being asked."""
    device = recipe.checks.device.model_dump(mode="json") if recipe.checks.device else None
    has_device = bool(device and has_usable(device))
    return replace(Capabilities.of(host, emulator or own_emulator(), has_device), device=device)


def load_isolation() -> dict[str, Any]:
    """The rule for each library that must be kept off the network, as plain data."""
    path = RECIPES / "data" / "isolation.toml"
    modules = validate(Isolation, read_toml(path), path).modules
    return {name: rule.model_dump(mode="json") for name, rule in modules.items()}


def drive(
    jobs: Sequence[Job],
    enter: Callable[[str], Interpreter],
    capabilities: Capabilities,
    cache: Cache,
    key: str,
    advance: Advance,
) -> Outcome:
    """Run jobs with the driver that kits have. `key` is the same for a run that can be resumed."""
    with cache.scratch() as scratch:
        driver = Driver(
            enter,
            variables.for_scripts(os.environ),
            load_isolation(),
            capabilities.has_device,
            scratch,
            cache.root / "resumable" / key,
            on_progress=lambda _, done, total: advance(done, total),
            storage=Storage(cache.root, "set JAXBUILD_CACHE to"),
            device=capabilities.device,
        )
        return redacted(driver.run(jobs))


def redacted(outcome: Outcome) -> Outcome:
    """A script may have printed a URL that holds credentials."""
    results = {
        name: replace(result, tail=redact(result.tail), reported=[*map(redact, result.reported)])
        for name, result in outcome.results.items()
    }
    return replace(outcome, results=results)
