"""A kit: all that a set's checks need on another machine, and the grading of what comes back."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

import jaxbuild
from jaxbuild.checking.conformance import ComputeExpected
from jaxbuild.checking.runners import Capabilities, load_isolation, redacted
from jaxbuild.checking.suite import Suite
from jaxbuild.checking.testbeds import Pins, SmokePlan, Testbed, Tests, lacking_in_kit
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.documents import PATCHES
from jaxbuild.formats.catalog.fields import PythonField, RelativePath
from jaxbuild.formats.check_scripts import CheckScript, files_in, files_of
from jaxbuild.formats.report import Check
from jaxbuild.formats.set_folder import check_writable
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.files import TEMPORARY, key_of, remove_leftovers, replacing, sha256_of
from jaxbuild.support.host import Host
from jaxbuild.support.text import first_problem, read_text, some
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import SET, Job, Outcome
from jaxbuild.target.kit_driver import MANIFEST, remove_abandoned_work
from jaxbuild.tools import variables
from jaxbuild.tools.compatibility import Target
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import InstallTarget, NotInstallable
from jaxbuild.tools.wheels.wheel import Wheel

# It runs on any Python, even 2.7, so that one which is too old gets a plain message.
_RUN = b'''"""Test a set of wheels on this machine: python run.py [--results FILE]"""

import os
import sys

if sys.version_info < (3, 8):
    sys.stderr.write("error: This Python is too old. kit.json names the one that is needed.\\n")
    sys.exit(3)
sys.dont_write_bytecode = True
for stream in (sys.stdout, sys.stderr):
    stream.reconfigure(errors="backslashreplace", line_buffering=True)
folder = os.path.dirname(os.path.realpath(__file__))
sys.path.insert(0, os.path.join(folder, "lib"))

from jaxbuild.target.kit_driver import main

sys.exit(main(folder))
'''
# The oldest that has all the wheels is used, so that a kit runs wherever its set does.
_GLIBCS = ("2_17", "2_28", "2_31", "2_34", "2_36", "2_39")
_RESULTS = "results.json"
_AGAIN = "Make a kit from this set with `jaxbuild kit`, and run that."


class _Identity(BaseModel):
    """What a kit is for. Its driver copies this into the results."""

    wheels: dict[str, str]
    checks: str
    """A digest of the recipe's and the patches' checks."""
    setup: str | None = None
    """A digest of the user's own scripts and of the set's dependencies. The first kits had none."""
    changed_only: bool
    suite: Suite


class _Machine(BaseModel):
    system: str
    arch: str
    python: PythonField
    emulator: str
    has_device: bool


class _WrittenKit(BaseModel):
    """As much of kit.json as says which files in a folder are ours."""

    format_version: Literal[1] = Field(alias="schema")
    identity: dict[str, Any]
    files: dict[RelativePath, str]


@dataclass(frozen=True)
class Kit:
    files: dict[str, Path | bytes]
    """By their paths in the kit."""

    @classmethod
    def of(
        cls,
        plan: SmokePlan,
        context: Context,
        host: Host,
        compute: ComputeExpected,
        *,
        changed_only: bool,
    ) -> Self:
        """Raises NotInstallable if the set's dependencies cannot be met."""
        return cls(_Packer(plan, context, host, changed_only).pack(compute))

    @property
    def size(self) -> int:
        return sum(
            len(f) if isinstance(f, bytes) else f.stat().st_size for f in self.files.values()
        )

    def write(self, folder: Path) -> None:
        """The manifest is first, so that a run which is stopped leaves no file unaccounted for."""
        earlier = earlier_kit_in(folder)
        remove_leftovers(folder)
        remove_abandoned_work(folder)
        is_another = earlier and (folder / MANIFEST).read_bytes() != self.files[MANIFEST]
        if is_another and (folder / _RESULTS).is_file():
            (folder / _RESULTS).replace(folder / f"earlier-{_RESULTS}")
        for name in earlier:
            (folder / name).unlink(missing_ok=True)
        for name, content in self.files.items():
            if isinstance(content, bytes):
                with replacing(folder / name) as temporary:
                    temporary.write_bytes(content)
            else:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(content, folder / name)


def earlier_kit_in(folder: Path) -> list[str]:
    """The files that a new kit replaces. Raises BadInput unless a kit may be written there."""
    check_writable(folder)
    if all(path.match(TEMPORARY.format("*")) for path in folder.glob("*")):
        return []
    with suppress(OSError, ValidationError):
        return list(_WrittenKit.model_validate_json((folder / MANIFEST).read_bytes()).files)
    raise BadInput(f"{folder} is not empty, and holds no kit.", "Choose another --out.")


@dataclass(frozen=True)
class _Packer:
    plan: SmokePlan
    context: Context
    host: Host
    changed_only: bool
    files: dict[str, Path | bytes] = field(default_factory=dict)
    places: dict[Path, str] = field(default_factory=dict)
    """Where in the kit each folder that holds a script or an input has gone."""

    def pack(self, compute: ComputeExpected) -> dict[str, Path | bytes]:
        plan, recipe = self.plan, self.plan.recipe
        for script in plan.tests.scripts:
            self._announce(script)
        suite, device = Suite.find(plan, self.context, compute), recipe.checks.device
        if obstacle := suite.conformance.obstacle:
            self.context.progress.warn(f"The check conformance will be not-run: {obstacle}")
        kinds = {"device": True, "no-device": False} if device else {"no-device": False}
        variants = {name: self._variant(suite, present) for name, present in kinds.items()}
        environments = next(iter(variants.values()))["environments"]
        fullest = self._to_install(environments)
        self.files.update(_driver_files())
        self.files.update({"run.py": _RUN, "requirements.txt": self._requirements(fullest)})
        identity = _Identity(
            wheels=_hashes(plan),
            checks=_digest(plan),
            setup=_setup_digest(plan),
            changed_only=self.changed_only,
            suite=suite,
        )
        manifest = {
            "schema": 1,
            "title": f"{recipe.platform}, {recipe.project} {plan.release}, Python {plan.python}",
            "platform": recipe.platform.name,
            "system": [recipe.platform.sys_platform, recipe.platform.machine],
            "python": str(plan.python),
            "glibc": _newest_glibc(fullest),
            "identity": identity.model_dump(mode="json"),
            "device": device and device.model_dump(mode="json"),
            "isolation": load_isolation(),
            "variables": variables.for_kits(),
            "variants": variants,
            "borrowed": {path.name: _record_of(path) for path in self._borrowed},
            "files": {name: _sha256(content) for name, content in self.files.items()},
        }
        return {MANIFEST: json.dumps(manifest, indent=1).encode(), **self.files}

    def _announce(self, script: CheckScript) -> None:
        if script.files is None:
            raise script.too_large()
        if not script.data:
            self.context.progress.note(f"For {script.path}, the kit takes {some(script.files)}.")

    def _to_install(self, environments: dict[str, list[str] | str]) -> list[str]:
        """The wheels of the set, with those of its own packages."""
        own = self.plan.pins.tests if self.plan.pins else Tests()
        bed = Testbed(self.plan, Capabilities.of(self.host, "", False))
        wheels = environments.get(bed.environment(own.packages, before=own.as_of))
        return wheels if isinstance(wheels, list) else list(environments[SET])

    @property
    def _borrowed(self) -> list[Path]:
        """The set's wheels that the kit takes from the Python that runs it."""
        pairs = zip(self.plan.wheels, self.plan.artifacts, strict=True)
        return [
            p for p, wheel in pairs if self.changed_only and wheel.project not in self.plan.stock
        ]

    def _variant(self, suite: Suite, has_device: bool) -> dict[str, Any]:
        """The jobs and environments for a machine with the recipe's device, or without it."""
        bed = Testbed(self.plan, Capabilities.of(self.host, "", has_device))
        jobs, usual = suite.jobs(bed), self._choose(bed.contents(SET))
        versions = {wheel.project: str(wheel.version) for wheel in usual}
        environments: dict[str, list[str] | str] = {SET: self._add_wheels(usual)}
        for name in sorted({job.environment for job in jobs} - {SET}):
            try:
                served = bed.is_served_by(name, versions)
                wheels = usual if served else self._choose(bed.contents(name))
                environments[name] = self._add_wheels(wheels)
            except (NotInstallable, DownloadFailed) as error:
                if not isinstance(refusal := bed.refusal(name, error), CannotRun):
                    raise
                environments[name] = refusal.message
        return {"environments": environments, "jobs": [asdict(self._add_job(j)) for j in jobs]}

    def _choose(self, contents: EnvironmentSpec) -> list[Artifact]:
        if self.changed_only:
            given = {wheel.project for wheel in contents.wheels}
            if built := sorted(self.plan.stock.keys() - given):
                raise NotInstallable(
                    f"A --changed-only kit cannot include upstream's {', '.join(built)}.",
                    "Make the kit without --changed-only.",
                )
            return [wheel for wheel in contents.wheels if wheel.project in self.plan.stock]
        platform = self.plan.recipe.platform
        target = self.context.installer.foreign_target(platform, self.plan.python, self.host)
        with self.context.progress.task("Choosing the dependencies for the kit"):
            files = self._resolve(contents, target)
        return [file if file.is_wheel else self._build(file, contents) for file in files]

    def _resolve(self, contents: EnvironmentSpec, target: InstallTarget) -> list[Artifact]:
        is_linux = self.plan.recipe.platform.os == "linux"
        if contents.preferred or not is_linux:  # An older glibc would rule out those versions.
            return self.context.installer.resolve(
                contents, replace(target, glibc=self.plan.recipe.checks.glibc)
            )
        for glibc in _GLIBCS[:-1]:
            with suppress(NotInstallable):
                files = self.context.installer.resolve(contents, replace(target, glibc=glibc))
                if all(file.is_wheel for file in files):
                    return files
        return self.context.installer.resolve(contents, replace(target, glibc=_GLIBCS[-1]))

    def _build(self, sdist: Artifact, contents: EnvironmentSpec) -> Artifact:
        """The other machine has no network, so it could not get the tools to build it."""
        plan = self.plan
        python = self.context.installer.interpreter(plan.python, self.host)
        wheel = self.context.installer.wheel_from(sdist, python, contents.before)
        if not Target(plan.recipe.platform, plan.python).best_file([wheel]):
            raise NotInstallable(
                f"{sdist.project} has no wheel for {plan.recipe.platform}, and its sdist gives "
                f"{wheel.file} here.",
                "Build its wheel on such a machine, and name its folder with --find-links.",
            )
        return wheel

    def _add_wheels(self, wheels: list[Artifact]) -> list[str]:
        paths = {f"wheels/{path.name}": path for path in self.context.fetcher.fetch_all(wheels)}
        self.files.update(paths)
        return list(paths)

    def _add_job(self, job: Job) -> Job:
        script = Path(job.script)
        beside = files_in(PROBES) if script.parent == PROBES else files_of(script)
        inputs = {}
        for name, text in job.inputs.items():
            path = Path(text)
            inputs[name] = self._add(path, self._files_at(path))
        return replace(job, script=self._add(script, beside), inputs=inputs)

    def _files_at(self, path: Path) -> list[Path]:
        scripts = [script for script in self.plan.tests.scripts if script.root == path]
        if scripts:
            return [file for script in scripts for file in (script.files or {}).values()]
        return files_in(path) if path.is_dir() else [path]

    def _add(self, path: Path, files: Iterable[Path]) -> str:
        """Add files that are in the same folder as `path`, and give that its name in the kit."""
        place = self.places.setdefault(path.parent, f"checks/{len(self.places)}")
        self.files.update({f"{place}/{f.relative_to(path.parent).as_posix()}": f for f in files})
        return f"{place}/{path.name}"

    def _requirements(self, wheels: list[str]) -> bytes:
        # pip and uv both take a relative --find-links from the file's own folder.
        lines = ["# Written by jaxbuild. Use: pip install -r THIS_FILE", "--no-index"]
        chosen = (Artifact(name.removeprefix("wheels/"), None) for name in wheels)
        lines += ["--find-links wheels", *(f"{w.project}=={w.version}" for w in chosen)]
        return "".join(f"{line}\n" for line in lines).encode()


class Results(BaseModel):
    """What a kit's driver wrote."""

    format_version: Literal[1] = Field(alias="schema")
    kit: _Identity
    machine: _Machine
    finished: AwareDatetime
    outcome: Outcome

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), str(path))

    @classmethod
    def parse(cls, text: str | bytes, origin: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise BadInput(
                f"{origin} is not a kit's results ({first_problem(error)}).",
                "Name the file that run.py wrote. If a newer jaxbuild made the kit, upgrade.",
            ) from error

    @property
    def host(self) -> Host:
        return Host.of(self.machine.system, self.machine.arch, self.machine.python)

    def check_fit(self, plan: SmokePlan) -> None:
        """Raises BadInput unless these are the results of this plan's kit."""
        ours, theirs = _hashes(plan), self.kit.wheels
        if differing := sorted({name for name, _ in ours.items() ^ theirs.items()}):
            raise BadInput(
                f"These results are from other wheels. They differ in {', '.join(differing)}.",
                _AGAIN,
            )
        if not plan.recipe.platform.runs_natively_on(self.host) or self.host.python != plan.python:
            raise BadInput(
                f"These results are from Python {self.host.python} on {self.host}.", _AGAIN
            )
        if self.kit.checks != _digest(plan):
            raise BadInput("These results are for another recipe or other patches.", _AGAIN)
        if self.kit.setup not in (None, _setup_digest(plan)):
            raise BadInput(
                "These results are from other scripts or other dependencies than the set has now.",
                _AGAIN,
            )

    def grade(self, plan: SmokePlan) -> list[Check]:
        self.check_fit(plan)
        capabilities = Capabilities.of(self.host, self.machine.emulator, self.machine.has_device)
        bed, outcome = Testbed(plan, capabilities, is_kit=True), redacted(self.outcome)
        try:
            if self.kit.changed_only:
                bed = replace(bed, borrowed=outcome.installed[SET])
                outcome = replace(outcome, installed=outcome.installed | {SET: _dependencies(bed)})
            checks = self.kit.suite.grade(bed, outcome)
        except KeyError as error:
            raise BadInput(
                f"The results are incomplete: they have nothing for {error}.", _AGAIN
            ) from error
        # Old results must not clear a failure that came after them.
        time = min(self.finished, datetime.now(UTC))
        return [check.model_copy(update={"time": time}) for check in checks]


def _driver_files() -> dict[str, Path]:
    """All of target/ and the errors that it raises, by their paths in the kit."""
    package = Path(jaxbuild.__file__).parent
    files = [
        package / "__init__.py",
        package / "support/__init__.py",
        package / "support/errors.py",
    ]
    files += sorted((package / "target").rglob("*.py"))
    return {f"lib/jaxbuild/{file.relative_to(package).as_posix()}": file for file in files}


def _dependencies(bed: Testbed) -> dict[str, str]:
    """Of all that a borrowed Python has, what the set requires. It is not at fault for a lack."""
    assert bed.borrowed is not None
    needless = bed.contents(SET).without
    lines = {name: line for name, line in bed.plan.dependencies().items() if name not in needless}
    if unmet := bed.lacking([text for texts in lines.values() for text in texts]):
        raise lacking_in_kit(unmet)
    return {name: version for name, version in bed.borrowed.items() if name in lines}


def _hashes(plan: SmokePlan) -> dict[str, str]:
    return {path.name: sha256 for path, sha256 in plan.wheels.items()}


def _digest(plan: SmokePlan) -> str:
    """Of what grading takes from the recipe and the patches."""
    probes = [
        {name: probe.model_dump(mode="json", exclude={"script"}) for name, probe in found.items()}
        for found in map(plan.probes, (True, False))
    ]
    return key_of(plan.recipe.platform.name, probes, sorted(patch.name for patch in plan.patches))


def _setup_digest(plan: SmokePlan) -> str:
    """jaxbuild's own probes are left out, so that its next release can grade the results."""
    scripts = [probe.path for probe in plan.recipe.checks.probes.values()]
    for patch in sorted(plan.patches, key=lambda patch: patch.name):
        if patch.spec.reproducer:
            scripts.append(patch.folder / patch.spec.reproducer.script)
    own = [
        script for script in scripts if script.parent != PROBES and PATCHES not in script.parents
    ]
    texts = [sorted(map(sha256_of, files_of(script))) for script in own]
    pins = plan.pins or Pins((), Tests())
    checks = [script.digest for script in pins.tests.scripts]
    return key_of(texts, checks, sorted(str(file.sha256) for file in pins.files))


def _sha256(content: Path | bytes) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else sha256_of(content)


def _record_of(path: Path) -> dict[str, tuple[str, str]]:
    """Without the .dist-info folder, which installers change."""
    with Wheel(path) as wheel:
        rows = {n: r for n, r in wheel.record.items() if not n.startswith(f"{wheel.dist_info}/")}
    return {name: (row.algorithm, row.digest) for name, row in rows.items()}


def _newest_glibc(wheels: Iterable[str]) -> tuple[int, ...] | None:
    """The one that all the wheels run with. A wheel runs with the oldest that its name gives."""
    each = []
    for name in wheels:
        tags = re.findall(r"manylinux_(\d+)_(\d+)", name.replace("manylinux2014", "manylinux_2_17"))
        each += sorted(tuple(map(int, tag)) for tag in tags)[:1]
    return max(each, default=None)
