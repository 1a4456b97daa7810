"""A kit: all that a set's checks need on another machine, and the results that come back."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

import jaxbuild
from jaxbuild.checking.conformance import ComputeExpected
from jaxbuild.checking.runners import Capabilities, load_isolation, redacted
from jaxbuild.checking.suite import Suite
from jaxbuild.checking.testbeds import Testbed, Variant, lacking_in_kit, requirements_of
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.documents import PATCHES
from jaxbuild.formats.catalog.fields import PythonField, RelativePath
from jaxbuild.formats.check_scripts import CheckScript, files_in, files_of
from jaxbuild.formats.set_folder import check_writable
from jaxbuild.formats.wheel_set import EnvironmentSpec, Pins, Tests, WheelSet
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.files import TEMPORARY, key_of, remove_leftovers, replacing, sha256_of
from jaxbuild.support.host import Host
from jaxbuild.support.paths import rename
from jaxbuild.support.text import first_problem, read_text
from jaxbuild.support.wording import some
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import SET, Job, Outcome
from jaxbuild.target.kit_driver import MANIFEST, remove_abandoned_work
from jaxbuild.tools import processes
from jaxbuild.tools.compatibility import Target
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import InstallTarget, NotInstallable
from jaxbuild.tools.wheels.wheel import Wheel

KitFiles = dict[str, Path | bytes]
"""By their paths in the kit."""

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
    is_newer: bool = False


class _WrittenKit(BaseModel):
    """As much of kit.json as says which files in a folder are ours."""

    format_version: Literal[1] = Field(alias="schema")
    identity: dict[str, Any]
    files: dict[RelativePath, str]


def pack_kit(
    wheel_set: WheelSet, context: Context, compute: ComputeExpected, *, changed_only: bool
) -> KitFiles:
    """Raises NotInstallable if the set's dependencies cannot be met."""
    return _Packer(wheel_set, context, changed_only).pack(compute)


def size_of_kit(files: KitFiles) -> int:
    size = 0
    for content in files.values():
        if isinstance(content, bytes):
            size += len(content)
        else:
            size += content.stat().st_size
    return size


def write_kit(files: KitFiles, folder: Path) -> None:
    """The manifest is first, so that a run which is stopped leaves no file unaccounted for."""
    earlier = earlier_kit_in(folder)
    remove_leftovers(folder)
    remove_abandoned_work(folder)
    is_another = earlier and (folder / MANIFEST).read_bytes() != files[MANIFEST]
    if is_another and (folder / _RESULTS).is_file():
        kept = folder / f"earlier-{_RESULTS}"
        while kept.exists():
            kept = kept.with_name(f"earlier-{kept.name}")
        rename(folder / _RESULTS, kept)
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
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
    wheel_set: WheelSet
    context: Context
    changed_only: bool
    files: KitFiles = field(default_factory=dict)
    places: dict[Path, str] = field(default_factory=dict)
    """Where in the kit each folder that holds a script or an input has gone."""

    def pack(self, compute: ComputeExpected) -> KitFiles:
        wheel_set, recipe = self.wheel_set, self.wheel_set.recipe
        release, python = wheel_set.release, wheel_set.python
        for script in wheel_set.tests.scripts:
            self._announce(script)
        suite, device = Suite.find(wheel_set, self.context, compute), recipe.checks.device
        obstacle = suite.conformance.obstacle
        if obstacle:
            self.context.progress.warn(f"The check conformance will be not-run: {obstacle}")
        variants = {}
        if device:
            variants["device"] = self._variant(suite, has_device=True)
        variants["no-device"] = self._variant(suite, has_device=False)
        environments = variants["device" if device else "no-device"]["environments"]
        fullest = self._to_install(environments)
        self.files.update(_driver_files())
        self.files.update({"run.py": _RUN, "requirements.txt": self._requirements(fullest)})
        identity = _Identity(
            wheels=wheel_set.hashes,
            checks=_digest(wheel_set),
            setup=_setup_digest(wheel_set),
            changed_only=self.changed_only,
            suite=suite,
        )
        manifest = {
            "schema": 1,
            "title": f"{recipe.platform}, {recipe.project} {release}, Python {python}",
            "platform": recipe.platform.name,
            "system": [recipe.platform.sys_platform, recipe.platform.machine],
            "python": str(python),
            "glibc": _newest_glibc(fullest),
            "identity": identity.model_dump(mode="json"),
            "device": device and device.model_dump(mode="json"),
            "machine": recipe.checks.machine and recipe.checks.machine.model_dump(mode="json"),
            "isolation": load_isolation(),
            "variables": processes.variables_for_kits(),
            "variants": variants,
            "borrowed": {path.name: _record_of(path) for path in self._borrowed},
            "files": {name: _sha256(content) for name, content in self.files.items()},
        }
        return {MANIFEST: json.dumps(manifest, indent=1).encode(), **self.files}

    def _announce(self, script: CheckScript) -> None:
        if script.files is None:
            raise script.too_large()
        if len(script.files) > 1 and not script.data:
            self.context.progress.note(f"For {script.path}, the kit takes {some(script.files)}.")

    def _to_install(self, environments: dict[str, list[str] | str]) -> list[str]:
        """The wheels of the set, with those of its own packages."""
        own = self.wheel_set.pins.tests if self.wheel_set.pins else Tests()
        wheels = environments.get(Variant(own.packages, before=own.as_of).name)
        if isinstance(wheels, list):
            return wheels
        return list(environments[SET])

    @property
    def _borrowed(self) -> list[Path]:
        """The set's wheels that the kit takes from the Python that runs it."""
        if not self.changed_only:
            return []
        return [wheel.path for wheel in self.wheel_set.wheels if not wheel.is_ours]

    def _variant(self, suite: Suite, has_device: bool) -> dict[str, Any]:
        """The jobs and environments for a machine with the recipe's device, or without it."""
        bed = Testbed(
            self.wheel_set, Capabilities.of(self.context.host, "", has_device), is_kit=True
        )
        jobs, usual = suite.jobs(bed), self._choose(bed.spec_of(SET))
        versions = {wheel.project: str(wheel.version) for wheel in usual}
        environments: dict[str, list[str] | str] = {SET: self._add_wheels(usual)}
        for name in sorted({job.environment for job in jobs} - {SET}):
            try:
                served = bed.is_served_by(name, versions)
                wheels = usual if served else self._choose(bed.spec_of(name))
                environments[name] = self._add_wheels(wheels)
            except (NotInstallable, DownloadFailed) as error:
                refusal = bed.refusal(name, error)
                if not isinstance(refusal, CannotRun):
                    raise
                environments[name] = refusal.message
        return {"environments": environments, "jobs": [asdict(self._add_job(j)) for j in jobs]}

    def _choose(self, spec: EnvironmentSpec) -> list[Artifact]:
        if self.changed_only:
            given = {wheel.project for wheel in spec.wheels}
            changed = self.wheel_set.changed_projects
            built = sorted(changed - given)
            if built:
                raise NotInstallable(
                    f"A --changed-only kit cannot include upstream's {', '.join(built)}.",
                    "Make the kit without --changed-only.",
                )
            return [wheel for wheel in spec.wheels if wheel.project in changed]
        platform = self.wheel_set.recipe.platform
        target = self.context.installer.foreign_target(
            platform, self.wheel_set.python, self.context.host
        )
        with self.context.progress.task(f"Choosing the dependencies of {spec}"):
            files = self._resolve(spec, target)
        return [self._as_wheel(file, spec) for file in files]

    def _resolve(self, spec: EnvironmentSpec, target: InstallTarget) -> list[Artifact]:
        is_linux = self.wheel_set.recipe.platform.os == "linux"
        if spec.preferred or not is_linux:  # An older glibc would rule out those versions.
            return self.context.installer.resolve(
                spec, replace(target, glibc=self.wheel_set.recipe.checks.glibc)
            )
        for glibc in _GLIBCS[:-1]:
            with suppress(NotInstallable):
                files = self.context.installer.resolve(spec, replace(target, glibc=glibc))
                if all(file.is_wheel for file in files):
                    return files
        return self.context.installer.resolve(spec, replace(target, glibc=_GLIBCS[-1]))

    def _as_wheel(self, file: Artifact, spec: EnvironmentSpec) -> Artifact:
        """The other machine has no network, so it could not get the tools to build an sdist."""
        if file.is_wheel:
            return file
        wheel_set = self.wheel_set
        python = self.context.installer.interpreter(wheel_set.python, self.context.host)
        wheel = self.context.installer.wheel_from(file, python, spec.before)
        if not Target(wheel_set.recipe.platform, wheel_set.python).best_file([wheel]):
            raise NotInstallable(
                f"{file.project} has no wheel for {wheel_set.recipe.platform}, and its sdist gives "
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
        scripts = [script for script in self.wheel_set.tests.scripts if script.root == path]
        if scripts:
            files: list[Path] = []
            for script in scripts:
                files.extend((script.files or {}).values())
            return files
        return files_in(path) if path.is_dir() else [path]

    def _add(self, path: Path, files: Iterable[Path]) -> str:
        """Add files that are in the same folder as `path`, and give that its name in the kit."""
        place = self.places.setdefault(path.parent, f"checks/{len(self.places)}")
        self.files.update({f"{place}/{f.relative_to(path.parent).as_posix()}": f for f in files})
        return f"{place}/{path.name}"

    def _requirements(self, wheels: list[str]) -> bytes:
        # pip and uv both take a relative --find-links from the file's own folder.
        lines = ["# Written by jaxbuild. Use: pip install -r THIS_FILE", "--no-index"]
        lines.append("--find-links wheels")
        for name in wheels:
            wheel = Artifact(name.removeprefix("wheels/"), None)
            lines.append(f"{wheel.project}=={wheel.version}")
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

    def check_fit(self, wheel_set: WheelSet) -> None:
        """Raises BadInput unless these are the results of this set's kit."""
        unshared = wheel_set.hashes.items() ^ self.kit.wheels.items()
        differing = sorted({name for name, _ in unshared})
        if differing:
            raise BadInput(
                f"These results are from other wheels. They differ in {', '.join(differing)}.",
                _AGAIN,
            )
        if (
            not wheel_set.recipe.platform.runs_natively_on(self.host)
            or self.host.python != wheel_set.python
        ):
            raise BadInput(
                f"These results are from Python {self.host.python} on {self.host}.", _AGAIN
            )
        if self.kit.checks != _digest(wheel_set):
            raise BadInput("These results are for another recipe or other patches.", _AGAIN)
        if self.kit.setup not in (None, _setup_digest(wheel_set)):
            raise BadInput(
                "These results are from other scripts or other dependencies than the set has now.",
                _AGAIN,
            )

    def as_a_run_of(self, wheel_set: WheelSet) -> tuple[Testbed, Outcome]:
        """What is needed to grade them like a run on this machine. Raises KeyError for a gap."""
        self.check_fit(wheel_set)
        seen = self.machine
        capabilities = Capabilities.of(self.host, seen.emulator, seen.has_device, seen.is_newer)
        bed, outcome = Testbed(wheel_set, capabilities, is_kit=True), redacted(self.outcome)
        if self.kit.changed_only:
            bed = replace(bed, borrowed=outcome.installed[SET])
            outcome = replace(outcome, installed=outcome.installed | {SET: _dependencies(bed)})
        return bed, outcome


def incomplete_results(gap: KeyError) -> BadInput:
    return BadInput(f"The results are incomplete: they have nothing for {gap}.", _AGAIN)


def _driver_files() -> dict[str, Path]:
    """All of target/ and what it needs of support/, by their paths in the kit."""
    package = Path(jaxbuild.__file__).parent
    files = [
        package / "__init__.py",
        package / "support/__init__.py",
        package / "support/errors.py",
        package / "support/paths.py",
    ]
    files += sorted((package / "target").rglob("*.py"))
    return {f"lib/jaxbuild/{file.relative_to(package).as_posix()}": file for file in files}


def _dependencies(bed: Testbed) -> dict[str, str]:
    """Of all that a borrowed Python has, what the set requires. It is not at fault for a lack."""
    assert bed.borrowed is not None
    needless = bed.spec_of(SET).without
    projects, lines = set(), []
    for project, requirements in requirements_of(bed.wheel_set).items():
        if project not in needless:
            projects.add(project)
            lines += requirements
    unmet = bed.lacking(lines)
    if unmet:
        raise lacking_in_kit(unmet)
    return {name: version for name, version in bed.borrowed.items() if name in projects}


def _digest(wheel_set: WheelSet) -> str:
    """Of what grading takes from the recipe and the patches."""
    probes = []
    for device in (True, False):
        described = {}
        for name, probe in wheel_set.probes(device).items():
            described[name] = probe.model_dump(mode="json", exclude={"script"})
        probes.append(described)
    return key_of(
        wheel_set.recipe.platform.name, probes, sorted(patch.name for patch in wheel_set.patches)
    )


def _setup_digest(wheel_set: WheelSet) -> str:
    """jaxbuild's own probes are left out, so that its next release can grade the results."""
    scripts = [probe.path for probe in wheel_set.recipe.checks.probes.values()]
    for patch in sorted(wheel_set.patches, key=lambda patch: patch.name):
        if patch.spec.reproducer:
            scripts.append(patch.folder / patch.spec.reproducer.script)
    texts = []
    for script in scripts:
        is_built_in = script.parent == PROBES or PATCHES in script.parents
        if not is_built_in:
            texts.append(sorted(map(sha256_of, files_of(script))))
    pins = wheel_set.pins or Pins((), Tests())
    checks = [script.digest for script in pins.tests.scripts]
    return key_of(texts, checks, sorted(str(file.sha256) for file in pins.files))


def _sha256(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    return sha256_of(content)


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
        if tags:
            each.append(min((int(major), int(minor)) for major, minor in tags))
    return max(each, default=None)
