"""The `conda` route: conda-forge's build, made self-contained, and then patched like any wheel."""

from collections.abc import Sequence
from datetime import UTC, datetime, time
from importlib import metadata
from pathlib import Path

from packaging.tags import Tag
from packaging.version import Version
from pydantic import Field
from zlib_ng import zlib_ng

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.conda_table import Conda, LicenseText, SystemVersion
from jaxbuild.formats.catalog.fields import PlatformField, PythonField
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.plan import Plan, PlannedWheel, Steps
from jaxbuild.making.conda.bundle import CondaPackage, unpack_package
from jaxbuild.making.conda.conversion import BUILDER, convert
from jaxbuild.making.pairing import Chosen
from jaxbuild.making.repack import refuse_obsolete, write_planned
from jaxbuild.making.route import Outline, ReproducibleRoute
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.conda_forge import PackageRecord, Unsolvable, subdir_of
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.wheels.provenance import labelled
from jaxbuild.tools.wheels.wheel import Wheel

CONVERTER_FORMAT = 1
"""Raise this when the same packages would give other bytes, so that those get another name."""


class CondaSteps(Steps):
    python: PythonField
    platform: PlatformField
    """With no variant, so that platforms which use the same packages get the same wheel."""
    converter: str
    """All that decides the bytes, besides the packages and the patches."""
    oldest_system: SystemVersion = "0.0"
    """Of glibc or macOS. The packages declare it, and their binaries are then held to it."""
    licenses: dict[str, tuple[str, str]] = Field(default_factory=dict)
    """The input that has each licence's text, and its path there."""

    @property
    def ingredients(self) -> dict[str, object]:
        """For the label. Any further field counts only if it is set, so that it renames nothing."""
        always = {"python", "platform", "converter", "oldest_system", "licenses"}
        return self.model_dump(mode="json", include=always | self.model_fields_set)

    @property
    def system_number(self) -> tuple[int, int]:
        version = Version(self.oldest_system)
        return version.major, version.minor

    @property
    def tag(self) -> Tag:
        major, minor = self.system_number
        if self.platform.os == "linux":
            system = f"manylinux_{major}_{minor}"
        elif major < 11:
            system = f"macosx_{major}_{minor}"
        else:  # From macOS 11, installers accept only a minor version of 0.
            system = f"macosx_{major}_0"
        interpreter = f"cp{self.python.major}{self.python.minor}"
        return Tag(interpreter, self.python.abi, f"{system}_{self.platform.machine}")

    def refuse_outdated(self, plan: Plan) -> None:
        installed = _converter(self.platform)
        if self.converter != installed:
            raise BadInput(
                f"The lock converts conda packages with {self.converter}, and this jaxbuild has "
                f"{installed}, which may give other bytes.",
                "Install the versions that the lock was made with, or run `jaxbuild lock`.",
            )


class CondaRoute(ReproducibleRoute[CondaSteps]):
    steps_model = CondaSteps
    public_inputs = True

    def versions(
        self, recipe: Recipe, name: str, python: Python | None, fetcher: Fetcher
    ) -> set[Version]:
        return {r.release for r in _builds(recipe, name, python, fetcher) if r.release}

    def steps(self, outline: Outline, names: Sequence[str]) -> CondaSteps:
        platform = outline.recipe.platform
        return CondaSteps(
            python=str(outline.python),
            platform=Platform(platform.os, platform.arch, None, "cpu").name,
            converter=_converter(platform),
        )

    def plan(
        self, wheel: Chosen, steps: CondaSteps, outline: Outline, fetcher: Fetcher
    ) -> PlannedWheel:
        table = outline.recipe.conda
        assert table
        builds = _builds(outline.recipe, wheel.name, steps.python, fetcher)
        packages, system = _solve([b for b in builds if b.release == wheel.version], table, fetcher)
        texts = {}
        for spdx, text in table.licenses.items():
            if any(spdx in package.license for package in packages):
                texts[spdx] = text
        licenses = {spdx: (text.file, text.path) for spdx, text in texts.items()}
        steps = steps.model_copy(update={"oldest_system": system, "licenses": licenses})
        files = [*map(_artifact, packages), *map(_artifact, texts.values())]
        inputs = tuple(dict.fromkeys(files))  # A licence may be in one of the packages.
        ingredients = {
            "inputs": [[file.file, file.sha256] for file in inputs],
            "steps": steps.ingredients,
            "patches": [patch.fingerprint(wheel.name, wheel.version) for patch in wheel.patches],
            "peers": wheel.relabelled_peers,
        }
        version = labelled(wheel.version, outline.revision, ingredients)
        file = f"{wheel.name.replace('-', '_')}-{version}-{steps.tag}.whl"
        return PlannedWheel(
            wheel.name, version, file, "conda", inputs, wheel.patches, wheel.relabelled_peers, steps
        )

    def write(
        self, wheel: PlannedWheel, inputs: Sequence[Path], out: Path, python: Python, cache: Cache
    ) -> str:
        steps = wheel.steps
        assert isinstance(steps, CondaSteps)
        with cache.scratch() as scratch:
            packages = in_parallel(lambda file: unpack_package(file, scratch / file.name), inputs)
            texts = {spdx: _text(packages, *place) for spdx, place in steps.licenses.items()}
            path, builder = convert(packages, texts, steps.tag, steps.system_number, scratch)
            with Wheel(path) as plain:
                outcome = apply_patches(
                    plain, wheel.patches, wheel.name, plain.version, python=python
                )
                refuse_obsolete(outcome.obsolete, inputs[0].name)
                return write_planned(wheel, plain, outcome.changes, out, builder=builder)


def conda_notes(names: Sequence[str]) -> list[str]:
    return [f"{name} is {BUILDER}'s build, made into a wheel." for name in names]


def _converter(platform: Platform) -> str:
    tools = [f"format {CONVERTER_FORMAT}", f"zlib-ng {zlib_ng.ZLIBNG_RUNTIME_VERSION}"]
    if platform.os == "mac":
        tools.append(f"lief {metadata.version('lief')}")
    return ", ".join(tools)


def _builds(
    recipe: Recipe, name: str, python: Python | None, fetcher: Fetcher
) -> list[PackageRecord]:
    """Those that the recipe allows, for this Python or for any."""
    assert recipe.conda
    subdir = subdir_of(recipe.platform.os, recipe.platform.arch)
    builds = []
    for build in fetcher.conda_forge.builds(name, subdir):
        if not recipe.conda.allows(build.build):
            continue
        if python is not None and not build.is_for(python):
            continue
        if any(build.runs_on(system) for system in recipe.conda.oldest_systems):
            builds.append(build)
    return builds


def _solve(
    builds: Sequence[PackageRecord], table: Conda, fetcher: Fetcher
) -> tuple[list[PackageRecord], str]:
    """One of a release's builds and then its libraries, and the oldest system that they are for.

    They are the newest as of a fixed time, so that later uploads change nothing.
    """
    as_of = datetime.combine(table.as_of, time.max, UTC).timestamp()
    until = max(as_of, min(build.timestamp for build in builds))
    newest_first = sorted(builds, key=lambda b: (b.build_number, b.timestamp, b.file), reverse=True)
    attempts = []
    for system in table.oldest_systems:
        for build in newest_first:
            if build.timestamp <= until and build.runs_on(system):
                attempts.append((build, system))
    try:
        number, libraries = fetcher.conda_forge.libraries(attempts, until)
    except Unsolvable as error:
        raise BadInput(
            f"conda-forge has {attempts[0][0].file}, but not its libraries: {error.reason}",
            "Choose another release or Python, or a later date for conda.as_of in the recipe.",
        ) from error
    build, system = attempts[number]
    return [build, *sorted(libraries, key=lambda library: library.file)], system


def _artifact(package: PackageRecord | LicenseText) -> Artifact:
    """The user's mirrors apply to its URL as to any other."""
    import rattler

    url = f"{rattler.Channel('conda-forge').base_url}{package.subdir}/{package.file}"
    return Artifact(package.file, package.sha256, (url,))


def _text(packages: Sequence[CondaPackage], file: str, path: str) -> bytes:
    files = next(package.files for package in packages if package.file == file)
    if path not in files:
        raise BadInput(
            f"{file} has no licence at {path}.", "Fix the path under conda.licenses in the recipe."
        )
    return files[path].read_bytes()
