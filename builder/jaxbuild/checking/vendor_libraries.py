"""The check that the vendor's libraries which a set installs are ones that its plugin can use.

Every run compares the versions. Loading them takes gigabytes, so that is done only where they are
installed anyway, or with --conformance.

Each library must have the major version that the plugin was built for. cuDNN must not be older, and
before jax 0.4.26 no library may be. A library that no wheel brings, as on a Jetson, is loaded from
the system if there is a GPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Self

from jaxbuild.checking.grading import findings_in
from jaxbuild.checking.testbeds import Testbed, Variant, environment_for
from jaxbuild.formats.catalog.checks import LIBRARIES, Probe
from jaxbuild.formats.privacy import hide_private
from jaxbuild.formats.report import Check, Evidence
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.target.driver import Job, Outcome
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import NotInstallable

WITH_LIBRARIES = Variant(with_libraries=True)
LOADING_OPTIONS = (("--conformance", "quick"),)
"""What makes `jaxbuild smoke` load the libraries on a machine without the device."""
_OF_THE_MACHINE = "machine"
"""The `error_kind` with which the probe says that a failure is not the set's."""


@dataclass(frozen=True)
class VendorLibraries:
    applies: bool = False
    """False in the stored results of a kit that is older than this check."""
    always_loads: bool = False
    chosen: dict[str, str] = field(default_factory=dict)
    """The version of each library's project that an installer takes for the set."""
    trouble: str = ""
    """Why those are not known."""
    is_conflict: bool = False
    """Whether the trouble is that no versions meet the wheels' requirements."""

    @classmethod
    def find(cls, wheel_set: WheelSet, context: Context) -> Self:
        if not wheel_set.library_check:
            return cls()
        was_asked_for = wheel_set.tests.conformance not in (None, "none")
        is_installed_already = not wheel_set.wheels
        found = cls(applies=True, always_loads=was_asked_for or is_installed_already)
        if is_installed_already:
            return found
        try:
            return replace(found, chosen=_of_libraries(_choose(wheel_set, context), wheel_set))
        except DownloadFailed as error:
            return replace(found, trouble=hide_private(error.message))
        except NotInstallable as error:
            is_conflict = not error.is_lack_of_files and not wheel_set.tests.as_of
            return replace(found, trouble=hide_private(error.message), is_conflict=is_conflict)

    def loads(self, bed: Testbed) -> bool:
        if not self.applies or self.is_conflict:
            return False
        return self.always_loads or bed.capabilities.has_device

    def jobs(self, bed: Testbed) -> list[Job]:
        if self.loads(bed):
            job = bed.probe_job(LIBRARIES, self._probe(bed), decisive=True)
            return [bed.placed_in(WITH_LIBRARIES, job)]
        if self.applies and not self.trouble:
            return [bed.probe_job(LIBRARIES, self._probe(bed), decisive=True)]
        return []

    def _probe(self, bed: Testbed) -> Probe:
        table = bed.wheel_set.library_check
        assert table
        loads = self.loads(bed)
        return Probe.model_validate(
            {
                "script": table.script,
                "reports": [LIBRARIES],
                "evidence": Evidence.COMPILED if loads else Evidence.INSPECTED,
                "options": {"files": list(table.files), "chosen": None if loads else self.chosen},
            }
        )

    def grade(self, bed: Testbed, outcome: Outcome) -> list[Check]:
        if not (self.applies and bed.wheel_set.library_check):
            return []
        loads = self.loads(bed)
        if self.trouble and not loads:
            return [self._without_versions()]
        result = outcome.results[LIBRARIES]
        if not result.started:
            return [Check.not_run(LIBRARIES, result.tail, kind=LIBRARIES)]
        more: dict[str, object] = {"kind": LIBRARIES, "packages": self.chosen}
        if loads:
            more["packages"] = _of_libraries(outcome.installed[WITH_LIBRARIES.name], bed.wheel_set)
        line = findings_in(result, LIBRARIES, (LIBRARIES,))[LIBRARIES]
        checks = []
        for check in bed.grader.probe(LIBRARIES, self._probe(bed), result):
            check = check.model_copy(update=more)
            if check.status == "failed" and line.error_kind == _OF_THE_MACHINE:
                check = check.model_copy(update={"blame": "machine"})
            elif check.status == "failed" and loads and not bed.capabilities.has_device:
                check = check.model_copy(update={"options": LOADING_OPTIONS})
            checks.append(check)
        return checks

    def _without_versions(self) -> Check:
        if not self.is_conflict:
            reason = f"The versions that an installer would take are not known: {self.trouble}"
            return Check.not_run(LIBRARIES, reason, kind=LIBRARIES)
        return Check(
            name=LIBRARIES,
            kind=LIBRARIES,
            status="failed",
            blame="wheels",
            evidence=Evidence.INSPECTED,
            detail=f"The set cannot be installed with its libraries: {self.trouble}",
            remedy="Correct the wheels' requirements, with a patch of the kind `requirements`.",
        )


def _choose(wheel_set: WheelSet, context: Context) -> Mapping[str, str]:
    """The versions that the set's install files will have."""
    if wheel_set.pins:
        return wheel_set.pins.versions
    recipe = wheel_set.recipe
    spec = replace(environment_for(wheel_set, device=True), beside=wheel_set.tests.packages)
    target = context.installer.foreign_target(
        recipe.platform, wheel_set.python, context.host, recipe.checks.glibc
    )
    return context.installer.versions(spec, target)


def _of_libraries(versions: Mapping[str, str], wheel_set: WheelSet) -> dict[str, str]:
    assert wheel_set.library_check
    globs = wheel_set.library_check.projects
    return {
        project: version
        for project, version in sorted(versions.items())
        if any(fnmatchcase(project, glob) for glob in globs)
    }
