"""A recipe's `[checks]` table: what the smoke stage runs."""

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.version import Version
from pydantic import AfterValidator, Field, JsonValue, StringConstraints, model_validator

from jaxbuild.formats.catalog.conda_table import SystemVersion
from jaxbuild.formats.catalog.documents import RECIPES, read_toml
from jaxbuild.formats.catalog.fields import DocumentWithLists, Model, RangeField, RequirementText
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.support.wording import nearest, suggest

PROBES = RECIPES / "probes"
KERNELS = ("solve", "random", "tridiagonal")
"""The checks that decide a set's evidence, unless its recipe names others."""
LIBRARIES = "libraries"
"""The name and the kind of the check of a vendor's libraries."""
EvidenceName = Literal["hardware", "emulated", "compiled", "lowered", "inspected"]
"""Strongest first."""


def anchor_scripts(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Give its full path to each probe script that lies beside the file that names it."""
    checks = data.get("checks")
    # The data is not validated yet. What has the wrong type is reported later.
    if not isinstance(checks, dict) or not isinstance(checks.get("probes"), dict):
        return data
    for probe in checks["probes"].values():
        if not isinstance(probe, dict):
            continue
        script = probe.get("script")
        if isinstance(script, str) and (folder / script).is_file():
            probe["script"] = str((folder / script).resolve())
    return data


def _existing_script(script: str) -> str:
    if not (PROBES / script).is_file():
        ours = ", ".join(sorted(path.name for path in PROBES.glob("probe_*.py")))
        raise ValueError(
            f"'{script}' is not a file beside the recipe, and not a built-in probe ({ours})"
        )
    return script


_Variables = dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*$")], str]


class Emulation(Model):
    """How a newer Linux machine can act as an old one. Give `cpu` or `glibc`."""

    cpu: str | None = Field(None, description="The model of CPU for QEMU, such as Nehalem.")
    glibc: SystemVersion | None = Field(None, description="The version of glibc to run on.")
    packages: tuple[str, ...] = Field(
        (), description="Packages of conda-forge with more of that system's libraries."
    )
    preload: tuple[str, ...] = Field(
        (), description="Libraries of that system for Python to load as it starts."
    )

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.cpu) == bool(self.glibc):
            raise ValueError("give either 'cpu' or 'glibc'")
        return self


class OldMachine(Model):
    """The old machine that an accelerator's wheels are for.

    On a newer one, the checks run in its emulation, without the accelerator.
    """

    name: str = Field(description="Its name in messages, such as system with glibc 2.17.")
    command: tuple[str, ...] = Field(
        min_length=1, description="A command that succeeds only on such a machine."
    )
    emulation: Emulation = Field(description="How to test on a newer machine.")


class DriverFunctions(Model):
    """The names of C functions that take the same arguments as those of CUDA's driver."""

    version: str = Field(description="Its cuDriverGetVersion.")
    start: str = Field(description="Its cuInit.")
    count: str = Field(description="Its cuDeviceGetCount.")
    make_context: str = Field(description="Its cuDevicePrimaryCtxRetain.")
    use_context: str = Field(description="Its cuCtxSetCurrent.")
    allocate: str = Field(description="Its cuMemAlloc_v2.")


class DeviceDriver(Model):
    """How to ask a GPU's driver whether it works. If it does not, no check runs."""

    libraries: tuple[str, ...] = Field(
        min_length=1, description="Names or paths of its library. The first that loads is used."
    )
    functions: DriverFunctions = Field(description="The functions to call.")
    least_version: int = Field(0, description="The lowest number that `version` may give.")
    if_too_old: str = Field("Update the driver.", description="Advice if it gives a lower one.")
    if_missing: str | None = Field(
        None, description="Advice if no library loads. Without it, the checks run all the same."
    )
    if_no_device: str = Field("", description="Advice if the driver counts no device.")
    if_error: dict[Annotated[str, StringConstraints(pattern=r"^(\d+|other)$")], str] = Field(
        default_factory=dict, description="Advice for each error code, and for any `other`."
    )


class Device(Model):
    """An accelerator, or a kind of old machine. It is present if any one of these signs is."""

    name: str = Field(description="Its name in messages, such as NVIDIA GPU.")
    paths: tuple[str, ...] = Field((), description="Globs of device files.")
    pci: tuple[str, ...] = Field((), description="PCI identifiers, as vendor:device.")
    command: tuple[str, ...] = Field((), description="A command that succeeds only with a device.")
    hidden_by: str | None = Field(
        None, description="An environment variable that hides it when empty or -1."
    )
    models_command: tuple[str, ...] = Field(
        (), description="A command that prints a line about each such device."
    )
    supported_models: re.Pattern[str] = Field(
        re.compile(""), description="If no line matches this, the wheels are not run."
    )
    otherwise: str = Field("", description="Advice for a user whose device does not match.")
    too_old_if: dict[str, re.Pattern[str]] = Field(
        default_factory=dict,
        description="For a variable that names a toolkit, the values with which the wheels fail.",
    )
    driver: DeviceDriver | None = Field(
        None, description="How to ask its driver. A device that the driver counts is present."
    )
    falls_back: str | None = Field(
        None, description="Python code that succeeds only if a script would not use the device."
    )
    kept_flags: dict[str, tuple[str, ...]] = Field(
        default_factory=dict,
        description="For a variable that checks do not inherit, the flags in it that they do.",
    )
    emulation: Emulation | None = Field(None, description="How to test when it is absent.")

    @property
    def remedy(self) -> str | None:
        """What would let the checks run without it."""
        if self.emulation and self.emulation.cpu:
            return "To emulate one on Linux: apt-get install qemu-user-static"
        return None


class Setup(Model):
    """What a probe runs with."""

    requires: tuple[RequirementText, ...] = Field(
        (), description="Packages to install for the probe."
    )
    env: _Variables = Field(
        default_factory=dict, description="Environment variables for the probe."
    )
    options: dict[str, JsonValue] = Field(
        default_factory=dict, description="Values that the script reads from JAXBUILD_PROBE."
    )
    leave_out: tuple[str, ...] = Field(
        (), description="Globs of the cases to skip, such as tridiagonal/batch-*."
    )


class Probe(Setup):
    """A script that runs in the environment under test, and reports checks."""

    script: Annotated[str, AfterValidator(_existing_script)] = Field(
        description="A path from the recipe's folder, or the name of one of jaxbuild's probes."
    )
    reports: tuple[str, ...] = Field(
        (), description="The checks that it reports. If empty, its exit code is one check."
    )
    prefix: str = Field("", description="Text to put before the name of each check.")
    when: Literal["always", "device", "no-device", "never"] = Field(
        "always", description="Run it always, only with the device, only without it, or never."
    )
    evidence: EvidenceName = Field(
        "hardware", description="The strongest evidence that its checks can give."
    )

    @property
    def path(self) -> Path:
        return PROBES / self.script

    def check_names(self, own_name: str) -> list[str]:
        """The names that its checks have in a report. `own_name` is its key in the recipe."""
        names = self.reports or [own_name]
        return [self.prefix + name for name in names]


class Scope(Model):
    """Where a rule or a known issue holds."""

    releases: RangeField | None = Field(
        None, description="The releases that it is for. By default, all."
    )
    platforms: tuple[str, ...] = Field(("*",), description="Globs of platform names.")
    probes: tuple[str, ...] = Field(
        (), description="The probes that it applies to. By default, all."
    )

    def holds_for(self, platform: Platform, release: Version, probe: str | None = None) -> bool:
        if probe and self.probes and probe not in self.probes:
            return False
        if self.releases is not None and release not in self.releases:
            return False
        return any(fnmatchcase(platform.name, pattern) for pattern in self.platforms)


class Rule(Setup, Scope):
    """Additions to the probes, for some releases and platforms. Later rules win."""

    unneeded_patches: tuple[str, ...] = Field(
        (), description="Patches for bugs that cannot occur here, so wheels may lack them."
    )


class IssueRule(Scope):
    """Something that a release or a backend gets wrong or cannot run, and that no patch fixes."""

    summary: str = Field(min_length=1, description="What goes wrong, in whole sentences.")
    cases: tuple[str, ...] = Field(
        (), description="Globs of the cases to skip because of it, such as tridiagonal/batch-*."
    )
    failures: tuple[str, ...] = Field(
        (), description="Globs of the conformance cases that fail because of it, such as qr."
    )
    signature: re.Pattern[str] | None = Field(
        None, description="Matches the message of those failures. By default, any message."
    )
    link: str | None = Field(None, description="The URL of a page that says more.")
    bug: str | None = Field(
        None, description="The known bug that causes it. It does not hold in a set that fixes that."
    )


class Comparison(Scope):
    """A looser comparison for some conformance cases. A case gets the loosest that match it."""

    cases: tuple[str, ...] = Field(("*",), description="Globs of operations or of their cases.")
    tolerance: float = Field(
        0, ge=0, lt=1, description="The relative error to allow, if more than the dtype's own."
    )
    sums: bool = Field(False, description="Measure each error against the largest element.")
    may_differ: float = Field(
        0, ge=0, le=1, description="The share of the elements that may have any value."
    )
    linear: bool = Field(
        True, description="If false, the transpose is not compared with the derivative."
    )


class ConformanceTable(Model):
    """How upstream's own test cases are run."""

    releases: RangeField | None = Field(
        None, description="The releases whose wheels have the cases. By default, all."
    )
    probes: tuple[str, ...] = Field(
        (), description="The cases use the settings of the first of these probes that runs."
    )
    options: dict[str, JsonValue] = Field(
        default_factory=dict, description="Options that replace those of that probe."
    )
    requires: tuple[RequirementText, ...] = Field((), description="Packages that the cases need.")
    device_kind: Literal["cpu", "gpu", "tpu"] = Field(
        "cpu", description="Cases that upstream does not support on this kind are skipped."
    )
    operations: tuple[str, ...] = Field(
        (), description="Globs of the operations and functions to check. By default, all."
    )
    reference_env: _Variables = Field(
        default_factory=dict, description="Environment variables for computing expected values."
    )
    comparisons: dict[str, Comparison] = Field(
        default_factory=dict, description="Looser comparisons for some cases, by name."
    )


class LibraryCheck(Model):
    """The check `libraries`, of the vendor's libraries that a set installs."""

    script: Annotated[str, AfterValidator(_existing_script)] = Field(
        description="The name of the probe that compares and loads them."
    )
    platforms: tuple[str, ...] = Field(("*",), description="Globs of platform names.")
    projects: tuple[str, ...] = Field(description="Globs of the projects that hold them.")
    files: tuple[str, ...] = Field(description="Globs of the names of the files that must load.")
    unaudited: tuple[str, ...] = Field(
        (), description="Globs of those that need no code for every promised GPU."
    )


class Checks(Model):
    """What the smoke tests run."""

    deciding: tuple[str, ...] = Field(
        KERNELS, min_length=1, description="The checks whose weakest evidence is the set's."
    )
    device: Device | None = Field(None, description="The accelerator, if there is one.")
    machine: OldMachine | None = Field(
        None, description="The old machine that has the accelerator, if the wheels are for one."
    )
    env_with_device: _Variables = Field(
        default_factory=dict,
        description="Environment variables for tests when the device is present.",
    )
    env_without_device: _Variables = Field(
        default_factory=dict, description="Environment variables for tests when it is absent."
    )
    device_packages: tuple[str, ...] = Field(
        (), description="Globs of dependencies that are installed only if the device is present."
    )
    timeout: float = Field(600, gt=0, description="Seconds for one script; tripled if emulated.")
    remedies: dict[re.Pattern[str], str] = Field(
        default_factory=dict,
        description="Advice to print when a failure matches the pattern in the key.",
    )
    probes: dict[str, Probe] = Field(
        default_factory=dict, description="The scripts to run, by name."
    )
    rules: dict[str, Rule] = Field(
        default_factory=dict, description="Changes to the probes for some releases or platforms."
    )
    known_issues: dict[str, IssueRule] = Field(
        default_factory=dict, description="Bugs that no patch fixes. Every report states them."
    )
    libraries: LibraryCheck | None = Field(
        None, description="How to check the vendor's libraries, if the set installs some."
    )
    conformance: ConformanceTable = Field(
        default_factory=ConformanceTable, description="The settings of --conformance."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        scopes: dict[str, Scope] = {f"rules.{name}": rule for name, rule in self.rules.items()}
        scopes |= {f"known_issues.{name}": issue for name, issue in self.known_issues.items()}
        for name, scope in scopes.items():
            for probe in scope.probes:
                if probe not in self.probes:
                    raise ValueError(
                        f"{name}: there is no probe '{probe}'. {suggest(probe, self.probes)}"
                    )
        for name, spec in self.probes.items():
            if spec.when in ("device", "no-device") and not self.device:
                raise ValueError(f"probes.{name}: when = '{spec.when}' needs a [checks.device]")
        if self.machine and self.device and self.device.emulation:
            raise ValueError("give `emulation` under either machine or device, not both")
        if "deciding" in self.model_fields_set:
            self._require_reported(self.deciding)
        problems: list[str] = []
        for table, options in self._options_for_built_in_probes().items():
            problems += _misspelt_options(table, options)
        if problems:
            raise ValueError("\n  checks: ".join(problems))
        return self

    def _options_for_built_in_probes(self) -> dict[str, dict[str, JsonValue]]:
        """Each table of options that reaches no probe of the user's, by its place in the recipe."""
        tables = {}
        built_in = set()
        for name, probe in self.probes.items():
            if probe.path.parent == PROBES:
                built_in.add(name)
                tables[f"probes.{name}"] = probe.options
        for name, rule in self.rules.items():
            reached = rule.probes or self.probes
            if built_in and built_in.issuperset(reached):
                tables[f"rules.{name}"] = rule.options
        tables["conformance"] = self.conformance.options
        return tables

    def _require_reported(self, names: Iterable[str]) -> None:
        reported = []
        for name, probe in self.probes.items():
            reported += probe.check_names(name)
        for name in names:
            if name not in reported:
                raise ValueError(f"deciding: no probe reports '{name}'. {suggest(name, reported)}")

    @property
    def emulation(self) -> Emulation | None:
        old = self.machine or self.device
        return old.emulation if old else None

    @property
    def glibc(self) -> str | None:
        """The old version that the wheels and their dependencies must run on, if there is one."""
        return self.emulation.glibc if self.emulation else None

    def rules_for(self, platform: Platform, release: Version) -> list[Rule]:
        return [rule for rule in self.rules.values() if rule.holds_for(platform, release)]

    def issues_for(
        self, platform: Platform, release: Version, fixed: Collection[str] = ()
    ) -> dict[str, IssueRule]:
        """`fixed` names the known bugs that the set's patches fix."""
        issues = {}
        for name, issue in self.known_issues.items():
            if issue.holds_for(platform, release) and issue.bug not in fixed:
                issues[name] = issue
        return issues

    def probes_for(
        self, platform: Platform, release: Version, device: bool, fixed: Collection[str] = ()
    ) -> dict[str, Probe]:
        """The probes to run, each with the rules that hold for it folded in."""
        rules = self.rules_for(platform, release)
        for issue in self.issues_for(platform, release, fixed).values():
            rules.append(Rule(probes=issue.probes, leave_out=issue.cases))
        occasion = "device" if device else "no-device"
        probes = {}
        for name, probe in self.probes.items():
            if probe.when in ("always", occasion):
                its_rules = [rule for rule in rules if not rule.probes or name in rule.probes]
                probes[name] = _with_rules(probe, its_rules)
        return probes


@cache
def _our_options() -> dict[str, list[str]]:
    """Each option of our own probes, with its choices if it has any."""
    options = read_toml(PROBES / "options.toml")["options"]
    return {name: option.get("choices", []) for name, option in options.items()}


def _misspelt_options(table: str, options: dict[str, JsonValue]) -> Iterator[str]:
    """Our probes would ignore a misspelt option, and pass or fail for the wrong reason."""
    known = _our_options()
    for key, value in options.items():
        if key not in known:
            yield f"{table}.options.{key}: unknown option. {suggest(key, known)}"
            continue
        if _is_sentence_of_older_recipe(value):
            continue
        # Such a sentence may be a single word, so only a near miss is refused.
        choice = nearest(str(value), known[key])
        if choice is not None and choice != value:
            yield f"{table}.options.{key}: {suggest(str(value), known[key])}"


def _is_sentence_of_older_recipe(value: JsonValue) -> bool:
    """Older recipes skip the plugin by giving the reason as its option, in place of a choice."""
    return " " in str(value)


def _with_rules(probe: Probe, rules: Iterable[Rule]) -> Probe:
    for rule in rules:
        update = {
            "requires": probe.requires + rule.requires,
            "env": probe.env | rule.env,
            "options": probe.options | rule.options,
            "leave_out": probe.leave_out + rule.leave_out,
        }
        probe = probe.model_copy(update=update)
    return probe


class Isolated(Model):
    """A library that must be kept off the network unless its device is present."""

    device: Device
    env: _Variables


class Isolation(DocumentWithLists):
    """recipes/data/isolation.toml. It holds for every recipe, and for `smoke --env`."""

    modules: dict[str, Isolated]
