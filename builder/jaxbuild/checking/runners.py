"""The places where a set's checks can run: this machine, or an emulator on Linux."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from jaxbuild.formats.catalog.checks import Emulation, Isolation
from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.report import Evidence
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.host import Host, Python
from jaxbuild.support.progress import Advance
from jaxbuild.support.urls import redact
from jaxbuild.target.devices import (
    CannotRun,
    has_usable,
    is_newer_than,
    own_emulator,
    unsupported_models,
)
from jaxbuild.target.driver import Driver, Interpreter, Job, Outcome
from jaxbuild.target.fitness import Storage
from jaxbuild.tools import processes
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.conda_forge import subdir_of
from jaxbuild.tools.venvs import Installer, InstallTarget, venv_python, venv_site

_WINE_SETTINGS = {
    "WINEDEBUG": "-all",
    "WINEARCH": "win64",
    # Microsoft's runtime lies beside python.exe, and Wine's own is too incomplete for jaxlib.
    # WMI crashes Python 3.12's `platform`; the debugger hangs after a crash; the rest would
    # offer downloads, or add to the user's menus.
    "WINEDLLOVERRIDES": "ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;"
    "wbemprox,winedbg.exe,mscoree,mshtml,winemenubuilder.exe=d",
    "DISPLAY": "",
    "WAYLAND_DISPLAY": "",
}
# That variable names the host's CPU, so NumPy would use instructions that the emulated one lacks.
_QEMU_OPTIONS = ("-U", "OPENBLAS_CORETYPE")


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
    is_newer: bool = False
    """Whether the recipe is for an old machine, and this neither is one nor acts as one."""

    @classmethod
    def of(cls, host: Host, emulator: str, has_device: bool, is_newer: bool = False) -> Self:
        """Of a machine that starts the wheels' Python itself, here or from a kit."""
        if is_newer:  # A pass here says nothing of the old machine.
            where = emulator or "On a newer machine"
            return cls(str(host), Evidence.LOWERED, has_device, where, is_newer=True)
        evidence = Evidence.EMULATED if emulator else Evidence.HARDWARE
        return cls(str(host), evidence, has_device, emulator)

    def qualify(self, detail: str) -> str:
        """A check's detail, after the name of the emulator if there is one."""
        if self.description and detail:
            return f"{self.description}: {detail}"
        return self.description or detail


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
    def interpreter(
        self, spec: EnvironmentSpec, python: Python, installer: Installer
    ) -> Interpreter:
        """Install `spec`. Raises CannotRun, or NotInstallable if the wheels are at fault."""


@dataclass(frozen=True)
class Local(Runner):
    host: Host

    @classmethod
    def find(cls, recipe: Recipe, host: Host) -> Self | None:
        if not recipe.platform.runs_natively_on(host):
            return None
        return cls(this_machine(recipe, host), host)

    def interpreter(
        self, spec: EnvironmentSpec, python: Python, installer: Installer
    ) -> Interpreter:
        target = InstallTarget(installer.interpreter(python, self.host), python)
        folder = installer.environment(spec, target)
        return Interpreter([venv_python(folder)], [venv_site(folder, python)])


def this_machine(recipe: Recipe, host: Host, emulator: str = "") -> Capabilities:
    """`emulator` names one that the system starts without being asked."""
    device = recipe.checks.device.model_dump(mode="json") if recipe.checks.device else None
    has_device = bool(device and has_usable(device))
    capabilities = Capabilities.of(host, emulator or own_emulator(), has_device, _is_newer(recipe))
    return replace(capabilities, device=device)


def _is_newer(recipe: Recipe) -> bool:
    machine = recipe.checks.machine
    return is_newer_than(machine.model_dump(mode="json") if machine else None)


def is_for_other_machines(recipe: Recipe) -> bool:
    """Whether it is for an older system than this one, or for other models of its device."""
    device = recipe.checks.device
    return _is_newer(recipe) or bool(device and unsupported_models(device.model_dump(mode="json")))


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
            processes.variables_for_scripts(os.environ),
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
    results = {}
    for name, result in outcome.results.items():
        reported = [redact(line) for line in result.reported]
        results[name] = replace(result, tail=redact(result.tail), reported=reported)
    return replace(outcome, results=results)


@dataclass(frozen=True)
class Emulator(Runner):
    """It runs conda-forge's Python for the platform, and cannot reach the host's accelerator."""

    command: tuple[str, ...]
    """The words before the interpreter."""
    platform: Platform
    host: Host
    glibc: str | None = None
    """The version that Python and the wheels' dependencies must run on, if it is old."""

    @classmethod
    def of(cls, command: tuple[str, ...], platform: Platform, host: Host, name: str) -> Self:
        description = f"{name} {_version(command[0])}"
        capabilities = Capabilities(str(host), Evidence.EMULATED, False, description, True)
        return cls(capabilities, command, platform, host)

    def variables(self, installer: Installer) -> dict[str, str]:
        return {}

    def executable(self, python: Python, installer: Installer) -> Path:
        return installer.conda_python(python, self.platform.os, self.platform.arch, self.glibc)

    def interpreter(
        self, spec: EnvironmentSpec, python: Python, installer: Installer
    ) -> Interpreter:
        try:
            interpreter = self.executable(python, installer)
        except MachineLacks as error:
            remedy = "Run `jaxbuild smoke` on the wheels' own system."
            raise CannotRun(error.message, remedy) from error
        env = self.variables(installer)
        site = installer.environment(
            spec, installer.foreign_target(self.platform, python, self.host, self.glibc)
        )
        env |= {"PYTHONPATH": str(site), "PYTHONNOUSERSITE": "1"}
        return Interpreter([*self.command, interpreter], [site], env)


class Wine(Emulator):
    """It has a prefix of its own. No standard stream of its Python may be a plain file."""

    @classmethod
    def find(cls, recipe: Recipe, host: Host) -> Self | None:
        platform = recipe.platform
        if (platform.os, platform.arch, str(host)) != ("win", "x86_64", "linux-x86_64"):
            return None
        wine = shutil.which("wine") or shutil.which("wine64")
        if not wine:
            raise CannotRun(
                "Wine is not installed.", "To run Windows wheels here: apt-get install wine wine64"
            )
        return cls.of((wine,), platform, host, "Wine")

    def variables(self, installer: Installer) -> dict[str, str]:
        prefix = installer.cached_folder("wine", self.capabilities.description, self._make_prefix)
        return _WINE_SETTINGS | {"WINEPREFIX": str(prefix)}

    def _make_prefix(self, prefix: Path) -> None:
        env = os.environ | _WINE_SETTINGS | {"WINEPREFIX": str(prefix)}
        boot = [*self.command, "wineboot", "--init"]
        finished = processes.run(boot, cwd=prefix.parent, env=env, timeout=600)
        # The server writes the registry as it leaves.
        server = shutil.which("wineserver")
        if server:
            processes.run([server, "--wait"], cwd=prefix.parent, env=env, timeout=120)
        if not finished.ok or not (prefix / "drive_c").is_dir():
            raise CannotRun(
                f"Wine cannot make a 64-bit prefix: {finished.tail[-200:]}",
                "Install 64-bit Wine: apt-get install wine wine64",
            )


class Qemu(Emulator):
    """It acts as another architecture, or as an old CPU of this machine's own."""

    @classmethod
    def find(cls, recipe: Recipe, host: Host) -> Self | None:
        platform = recipe.platform
        if platform.os == host.os == "linux" and platform.arch != host.arch:
            return cls._as_other_architecture(platform, host)
        return cls._as_old_cpu(recipe, host)

    @classmethod
    def _as_other_architecture(cls, platform: Platform, host: Host) -> Self:
        arch = platform.arch
        qemu = _find_qemu(arch)
        sysroot = _find_sysroot(arch)
        if not qemu or not sysroot:
            debian = {"aarch64": "arm64", "x86_64": "amd64"}.get(arch, arch)
            raise CannotRun(
                f"There is no C library for {arch}." if qemu else "QEMU is not installed.",
                f"To run {arch} wheels here: apt-get install qemu-user-static libc6-{debian}-cross "
                "(or name a system root with QEMU_LD_PREFIX)",
            )
        command = (qemu, *_QEMU_OPTIONS, "-L", str(Path(sysroot).resolve()))
        return cls.of(command, platform, host, "QEMU")

    @classmethod
    def _as_old_cpu(cls, recipe: Recipe, host: Host) -> Self | None:
        """QEMU refuses every instruction that its model of CPU lacks."""
        emulation, qemu = _emulation(recipe, host), _find_qemu(host.arch)
        if not (emulation and emulation.cpu and qemu):
            return None
        runner = cls.of(
            (qemu, *_QEMU_OPTIONS, "-cpu", emulation.cpu), recipe.platform, host, "QEMU"
        )
        description = f"{runner.capabilities.description} as a {emulation.cpu} CPU"
        has_device = _emulates_the_device(recipe)
        capabilities = replace(runner.capabilities, has_device=has_device, description=description)
        return replace(runner, capabilities=capabilities)


@dataclass(frozen=True)
class OldGlibc(Emulator):
    """conda-forge's sysroots hold the real glibc of old systems. Only the kernel is this one's."""

    packages: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()

    @classmethod
    def find(cls, recipe: Recipe, host: Host) -> Self | None:
        emulation = _emulation(recipe, host)
        if not (emulation and emulation.glibc):
            return None
        capabilities = Capabilities.of(
            host, f"glibc {emulation.glibc}", _emulates_the_device(recipe)
        )
        system = (emulation.glibc, emulation.packages, emulation.preload)
        return cls(capabilities, (), recipe.platform, host, *system)

    def executable(self, python: Python, installer: Installer) -> Path:
        """A copy that names the old loader, which crashes if it is started as a command."""
        original = super().executable(python, installer)
        sysroot = f"sysroot_{subdir_of('linux', self.host.arch)} {self.glibc}.*"
        system = installer.conda([sysroot, *self.packages])

        def make(folder: Path) -> None:
            import lief

            lief.disable_leak_warning()
            (loader,) = system.glob("*/sysroot/lib64/ld-linux*")
            program = lief.ELF.parse(original)
            assert program
            program.interpreter = str(loader)
            # LD_LIBRARY_PATH would also reach this machine's programs, if a script starts one.
            folders = [loader.parent, system / "lib", original.parents[1] / "lib"]
            for library in self.preload:
                program.add_library(library)
            program.remove(lief.ELF.DynamicEntry.TAG.RPATH)
            program.add(lief.ELF.DynamicEntryRpath(list(map(str, folders))))
            folder.mkdir()
            program.write(folder / "python")
            (folder / "python").chmod(0o755)
            (folder / "pyvenv.cfg").write_text(f"home = {original.parent}\n", encoding="utf-8")

        parts = ", ".join([original.parents[1].name, system.name, *self.preload])
        name = f"Python {python} on glibc {self.glibc} ({parts})"
        return installer.cached_folder("loaders", name, make) / "python"


def _emulation(recipe: Recipe, host: Host) -> Emulation | None:
    is_native = host.os == "linux" and recipe.platform.runs_natively_on(host)
    return recipe.checks.emulation if is_native else None


def _emulates_the_device(recipe: Recipe) -> bool:
    """A recipe with no accelerator describes its old machine as its device."""
    return recipe.checks.machine is None


def _find_qemu(arch: str) -> str | None:
    return shutil.which(f"qemu-{arch}-static") or shutil.which(f"qemu-{arch}")


def _find_sysroot(arch: str) -> str | None:
    for root in (os.environ.get("QEMU_LD_PREFIX"), f"/usr/{arch}-linux-gnu"):
        if root and any(Path(root).glob("lib*/ld-linux*")):
            return root
    return None


def _version(emulator: str) -> str:
    finished = processes.run(
        [emulator, "--version"], cwd=Path.cwd(), env=os.environ | _WINE_SETTINGS, timeout=60
    )
    version = re.search(r"(?:wine-|version )(\d+(?:\.\d+)+)", finished.tail)
    if not finished.ok or not version:
        raise CannotRun(f"{emulator} does not start: {finished.tail[-200:]}", "Reinstall it.")
    return version[1]


RUNNERS: list[type[Runner]] = [Local, Wine, Qemu, OldGlibc]


def runner_for(recipe: Recipe, host: Host) -> Runner:
    """The one that gives the strongest evidence. `doctor` and the smoke stage both ask this."""
    found: list[Runner] = []
    refusals = []
    for kind in RUNNERS:
        try:
            runner = kind.find(recipe, host)
        except CannotRun as refusal:
            refusals.append(refusal)
            continue
        if runner:
            found.append(runner)
    if found:
        return max(found, key=_worth)
    if refusals:
        raise refusals[0]
    raise CannotRun(
        f"{recipe.platform} wheels cannot run on {host}.",
        "For stronger evidence, run `jaxbuild smoke` on these wheels on a "
        f"{recipe.platform} machine.",
    )


def _worth(runner: Runner) -> tuple[bool, bool, int]:
    """An emulated old machine says more than a real new one."""
    found = runner.capabilities
    return not found.is_newer, found.has_device, found.evidence.strength
