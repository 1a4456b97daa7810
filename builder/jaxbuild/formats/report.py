"""report.json: what a set holds, and what was seen of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from packaging.version import Version
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator

from jaxbuild.formats.catalog.bugs import Bug, load_bugs
from jaxbuild.formats.catalog.checks import KERNELS
from jaxbuild.formats.catalog.fields import FileName, Sha256
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch, fixes_of, name_briefly
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.migrations import migrate_check
from jaxbuild.support.errors import BadInput, ExitCode
from jaxbuild.support.host import Host
from jaxbuild.support.text import first_problem, read_text
from jaxbuild.support.wording import counted

Blame = Literal["wheels", "test", "machine"]
"""Whose a failure is. Only one of the wheels is recorded against their bytes."""
Option = tuple[str, str]
"""An option of the command line, with its value."""
ELSEWHERE = ".../"
"""Before the name of a file that a script read, and that is not one of the script's own files."""
KNOWN_BUGS = "known-bugs"
"""The check that runs the reproducers of the bugs that a set fixes."""
RARE_BUGS = "rare-bugs"
"""The same for those that only special input meets."""
_MOST_DESCRIBED = 5


class Evidence(StrEnum):
    """Weakest first."""

    INSPECTED = "inspected"
    LOWERED = "lowered"
    COMPILED = "compiled"
    EMULATED = "emulated"
    HARDWARE = "hardware"

    @property
    def strength(self) -> int:
        return list(Evidence).index(self)


def strength(evidence: Evidence | None) -> int:
    return evidence.strength if evidence else -1


class Record(BaseModel):
    """Keys that a later jaxbuild has added are kept."""

    model_config = ConfigDict(frozen=True, extra="allow", populate_by_name=True, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


ConformanceLevel = Literal["none", "quick", "full"]


class Operation(Record):
    """What the conformance cases of one operation showed."""

    cases: dict[str, int]
    """How many were `passed`, `changed` by a patch, `known` to fail, `failed` or `skipped`."""
    aspects: dict[str, str]
    """The worst of those verdicts on its `value`, its `derivative` and its `transpose`."""
    evidence: Evidence | None
    failures: tuple[str, ...] = ()
    """The first few."""
    known_issues: tuple[str, ...] = ()
    patches: tuple[str, ...] = ()


class Conformance(Record):
    level: str
    target: str
    """Where the cases ran, or what they were compiled for."""
    elsewhere: bool = False
    """Whether they ran on another kind of machine than the target, and so count as `lowered`."""
    operations: dict[str, Operation]
    skipped: dict[str, int]
    """How many cases, for each reason."""
    no_longer_failing: dict[str, tuple[str, ...]]
    """For a known issue, those of its globs whose cases all passed."""


NUMERICS = "numerics"


class Numerics(Record):
    """What the comparison with NumPy and SciPy showed."""

    level: str
    target: str
    """Where the cases ran."""
    functions: int
    cases: dict[str, int]
    """How many were `passed`, `excused`, `failed` or `skipped`."""
    failures: tuple[str, ...]
    """The first hundred."""
    excused: dict[str, list[str]]
    """The cases that each open bug, known issue, convention or patch explains."""
    skipped: dict[str, int]
    """How many cases, for each reason."""


class Check(Record):
    name: str
    kind: str
    """Such as `audit`, `probe`, `patch` or `conformance`. A later jaxbuild may add more."""
    status: Literal["passed", "failed", "not-run"]
    """`passed`, `failed` or `not-run`."""
    evidence: Evidence | None
    detail: str
    remedy: str | None = None
    blame: Blame | None = None
    """Every failed check has one: `wheels`, `test` or `machine`."""
    probe: str | None = None
    """The probe that reported it, by the name under which a crash of that probe is reported."""
    host: str | None = None
    time: AwareDatetime | None = None
    """When its run ended. Only a later pass clears a failure."""
    wheels: dict[str, str] = Field(default_factory=dict)
    """The sha256 of each wheel that was checked, by file name."""
    conformance: Conformance | None = None
    numerics: Numerics | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    """Of `install` and `with:NAME`: the version of each package that was installed."""
    script: str | None = None
    """Of a user's script: the path that was given."""
    code: str | None = None
    """Of a user's script: a digest of the script and its files."""
    files: tuple[str, ...] = ()
    """Of a user's script: the files that it read."""
    unwatched: bool = False
    """Of a user's script: it ran a program or compiled code, which may have read other files."""
    options: tuple[Option, ...] = ()
    """What `jaxbuild smoke` must be given to run this check again."""
    # Of a failure, for a log: what the failed jobs of its run printed. It is never stored.
    output: str = Field(default="", exclude=True, repr=False)

    @property
    def was_asked_for(self) -> bool:
        return self.kind in ("user", "conformance")

    @property
    def read_other_files(self) -> bool:
        """Whether its result depends on a file that `code` does not cover."""
        return any(name.startswith(ELSEWHERE) for name in self.files)

    @property
    def key(self) -> tuple[str, str]:
        """What two runs of one check have in common."""
        return self.kind, self.name

    @property
    def rank(self) -> tuple[int, bool]:
        """How much this run of the check shows: its best evidence, and whether it had all cases."""
        if self.numerics:
            return strength(self.evidence), self.numerics.level == "full"
        if not self.conformance:
            return strength(self.evidence), False
        levels = [self.evidence, *(op.evidence for op in self.conformance.operations.values())]
        return max(map(strength, levels)), self.conformance.level == "full"

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        return migrate_check(data) if isinstance(data, dict) else data

    @classmethod
    def not_run(
        cls, name: str, reason: str, remedy: str | None = None, *, kind: str = "probe"
    ) -> Self:
        return cls(
            name=name, kind=kind, status="not-run", evidence=None, detail=reason, remedy=remedy
        )


class SkippedPatch(Record):
    """A patch that applies to the set, and that the user or their lock leaves out."""

    name: str
    bug: str
    """The patch's own description of the bug that it fixes."""

    def __str__(self) -> str:
        return f"The patch {self.name} was skipped, so this bug stays: {self.bug}"


class KnownIssue(Record):
    """Something that a release or a backend gets wrong or cannot run, and no patch fixes."""

    name: str
    summary: str
    cases: tuple[str, ...] = ()
    """What the checks leave out because of it, each as `check/case`."""
    link: str | None = None

    def __str__(self) -> str:
        text = f"Known issue: {self.summary}"
        if self.cases:
            text += f" Not tested: {', '.join(self.cases)}."
        if self.link:
            text += f" See {self.link}"
        return text


class KnownBug(Record):
    name: str
    function: str
    summary: str
    reach: str
    patch: str | None = None
    """The patch that fixes it. If the bug is open, the set lacks that patch."""
    link: str | None = None

    @classmethod
    def of(cls, bug: Bug, patch: Patch | None) -> Self:
        return cls(
            name=bug.name,
            function=", ".join(bug.functions),
            summary=bug.spec.summary,
            reach=bug.spec.reach,
            patch=patch.name if patch else None,
            link=bug.spec.link,
        )


class KnownBugs(Record):
    """The release's wrong answers that were known when this was written. There are always more."""

    measured: bool
    """Whether the reproducers had been run on this release. If not, the lists are a guess."""
    fixed: tuple[KnownBug, ...] = ()
    open: tuple[KnownBug, ...] = ()

    def __str__(self) -> str:
        return self.describe()

    def describe(self, tested: int | None = None) -> str:
        """`tested` is how many of the fixes a run has tested."""
        counts = f"{counted(len(self.fixed), 'known bug')} fixed"
        if self.fixed and tested is not None:
            counts += f" ({tested or 'none'} tested)"
        counts += f", {len(self.open)} open"
        fixable = [bug for bug in self.open if bug.patch]
        if fixable:
            counts += f" (jaxbuild can fix {len(fixable)})"
        if self.measured:
            return f"{counts}. There may be others."
        unmeasured = "The known bugs have not been measured on this release."
        if self.fixed or self.open:
            return f"{unmeasured} Going by the releases near it: {counts}. There may be others."
        return unmeasured


Caveat = TypeVar("Caveat", SkippedPatch, KnownIssue)


def by_name(*caveats: Caveat) -> tuple[Caveat, ...]:
    """Each one once, in its latest words."""
    return tuple({caveat.name: caveat for caveat in caveats}.values())


class InputRecord(Record):
    file: str
    sha256: str | None
    url: str | None = None
    """Without credentials. None for a local file, or a signed URL."""
    public: bool = False
    """Whether a public index listed it. If not, the URL is neither printed nor in report.json."""
    hashed_on_first_use: bool = False
    """Nobody has published a hash of it, so `sha256` is that of its first download."""


class SourceRecord(Record):
    """How Bazel builds a wheel. Paths on the building machine are `{placeholders}`."""

    era: str | None
    bazel: str | None
    """In a plan, None where the source's `.bazelversion` decides."""
    repositories: dict[str, str]
    bazelrc: tuple[str, ...]
    environment: dict[str, str]
    packages: tuple[str, ...]
    gpu_architectures: tuple[str, ...]
    """The GPUs to compile for. If empty, upstream's defaults."""
    cpu_baseline: str
    needs: dict[str, Any]
    actions: dict[str, int] | None = None
    """How many Bazel ran in each way, or took from each cache."""
    analyzed: tuple[str, ...] | None = None
    """The targets that Bazel analyzed, after --analyze."""


class WheelRecord(Record):
    name: str
    version: str
    file: FileName
    sha256: Sha256 | None
    route: str
    """`pin`, `repack`, `sdist`, `conda` or `source`. A later jaxbuild may have more routes."""
    patches: tuple[str, ...] = ()
    inputs: tuple[InputRecord, ...] = ()
    command: tuple[str, ...] | None = None
    """The arguments that the `source` route runs."""
    source: SourceRecord | None = None
    closed: bool = False
    """Closed source: link to it, and never rehost it."""
    third_party: str | None = None


class Dependency(Record):
    """A package that is not in the set, and that the set installs with."""

    name: str
    version: str
    file: str
    sha256: str | None
    url: str | None = None
    """Without credentials. None if it is not known, or is a signed URL."""
    public: bool = False
    """As for an input."""
    tested: bool = False
    """Whether the build's checks ran with this version."""


class Report(Record):
    format_version: Literal[1] = Field(default=1, alias="schema")
    platform: str
    jax: str
    python: str
    status: Literal["passed", "failed", "planned"]
    """`passed` or `failed`. A dry run is `planned`, and has no checks and no hashes of outputs."""
    evidence: Evidence | None
    wheels: tuple[WheelRecord, ...]
    """The first is the project whose version is the release."""
    checks: tuple[Check, ...] = ()
    extra: str | None = None
    notes: tuple[str, ...] = ()
    skipped_patches: tuple[SkippedPatch, ...] = ()
    known_issues: tuple[KnownIssue, ...] = ()
    known_bugs: KnownBugs | None = None
    """None for another project than jax, and in the first reports."""
    dependencies: tuple[Dependency, ...] | None = None
    """None if they were not looked up, or could not be."""
    packages: tuple[str, ...] = ()
    """The requirements of --with, without private URLs. They are among the dependencies."""
    as_of: date | None = None
    """No dependency was published after this day."""
    deciding_checks: tuple[str, ...] = Field(default=KERNELS, min_length=1)
    """The set's evidence is the weakest of these."""
    files: dict[str, str] = Field(default_factory=dict)
    """The sha256 of each file that was written beside the wheels and the report."""
    jaxbuild: str | None = None
    """The version that built the set."""
    build_key: str | None = None
    """From `jaxbuild build`: a digest of all that the set was built and tested from."""
    # Of a failed build: the command that tests its wheels in the cache. It is never stored.
    rerun: tuple[str, ...] = Field(default=(), exclude=True)

    @property
    def hashes(self) -> dict[str, str]:
        return {wheel.file: wheel.sha256 or "" for wheel in self.wheels}

    @property
    def patches(self) -> list[str]:
        return patches_of(self.wheels)

    @property
    def bug_counts(self) -> str:
        """In a sentence. It is empty if a fix has failed its check, since the counts are wrong."""
        is_refuted = any_failed(c for c in self.checks if c.name in (KNOWN_BUGS, RARE_BUGS))
        return "" if is_refuted else str(self.known_bugs or "")

    @property
    def caveats(self) -> list[str]:
        """What the set is known to get wrong, and what was not tested, in sentences."""
        issues = [str(issue) for issue in self.known_issues]
        return describe_skipped(self.skipped_patches) + issues + asked_and_not_run(self.checks)

    @classmethod
    def read(cls, path: Path) -> Self:
        report = cls.parse(path)
        found = "; ".join(report._contradictions())
        if found:
            raise BadInput(
                f"{path} is inconsistent: {found}.",
                "Build the set again with `jaxbuild wheel`, and do not edit its report.",
            )
        return report

    def _contradictions(self) -> Iterator[str]:
        for check in self.checks:
            if check.status != "failed" and (check.status == "passed") != bool(check.evidence):
                yield f"`{check.name}` is {check.status}, with the evidence `{check.evidence}`"
            if check.wheels and check.wheels != self.hashes:
                yield f"`{check.name}` was run on another set of wheels"
        shown = self.with_checks(self.checks)
        ran = any(check.status != "not-run" for check in self.checks)
        status = shown.status if ran else "planned"
        if self.status != status:
            yield f"its status is `{self.status}`, but its checks give `{status}`"
        if self.evidence != shown.evidence and (self.evidence or self.status == "passed"):
            yield f"its evidence is `{self.evidence}`, but its checks give `{shown.evidence}`"

    @classmethod
    def parse(cls, path: Path) -> Self:
        """Use `read`, unless nothing that the report claims for the set is relied on."""
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            raise BadInput(
                f"{path} is not a report that this jaxbuild reads ({first_problem(error)}).",
                "Build the set again, or upgrade jaxbuild if a newer one wrote it.",
            ) from error

    def with_checks(self, checks: Iterable[Check]) -> Self:
        """This report with these checks, and the status and evidence that follow from them."""
        checks = tuple(checks)
        status = "failed" if any_failed(checks) else "passed"
        evidence = evidence_of(checks, self.deciding_checks)
        return self.model_copy(update={"checks": checks, "status": status, "evidence": evidence})

    def requiring(self, level: Evidence | None) -> Self:
        return self.with_checks([*self.checks, *self.shortfall(level)])

    def shortfall(self, level: Evidence | None) -> list[Check]:
        return shortfall(evidence_of(self.checks, self.deciding_checks), level)

    def seen_on(self, host: Host) -> Self:
        """This report, with the host and the wheels' hashes in each check that lacks them."""
        hashes, checks = self.hashes, []
        for check in self.checks:
            stamp = {"host": check.host or str(host), "wheels": check.wheels or hashes}
            checks.append(check.model_copy(update=stamp))
        return self.with_checks(checks)


def shortfall(evidence: Evidence, required: Evidence | None) -> list[Check]:
    """A failed check if the evidence is weaker than `required`; otherwise nothing."""
    if not required or evidence.strength >= required.strength:
        return []
    return [
        Check(
            name="require",
            kind="require",
            status="failed",
            blame="machine",
            evidence=evidence,
            detail=f"the evidence is `{evidence}`, and `{required}` was required",
            remedy="Lower --require, or test on a machine that has what the checks ask for.",
        )
    ]


def evidence_of(checks: Iterable[Check], deciding: Sequence[str]) -> Evidence:
    """The weakest evidence of the deciding checks, or `inspected` if one was not run."""
    seen = {check.name: check.evidence for check in checks}
    levels = [seen.get(name) or Evidence.INSPECTED for name in deciding]
    return min(levels, key=strength)


def asked_and_not_run(checks: Iterable[Check]) -> list[str]:
    """A sentence for each check that the user asked for, and that did not run."""
    missed = [check for check in checks if check.status == "not-run" and check.was_asked_for]
    return [f"The check {check.name} is not-run: {check.detail}" for check in missed]


def patches_of(wheels: Iterable[WheelRecord]) -> list[str]:
    """The name of each patch that the wheels carry, once."""
    names = []
    for wheel in wheels:
        for name in wheel.patches:
            if name not in names:
                names.append(name)
    return names


def any_failed(checks: Iterable[Check]) -> bool:
    return any(check.status == "failed" for check in checks)


def exit_code(checks: Iterable[Check]) -> ExitCode:
    failed = [check for check in checks if check.status == "failed"]
    if not failed:
        return ExitCode.DONE
    is_unfit = any(check.blame == "machine" and check.kind != "require" for check in failed)
    return ExitCode.MACHINE_LACKS if is_unfit else ExitCode.CHECK_FAILED


def skipped_patches(
    skipped: Iterable[Patch], versions: Mapping[str, Version]
) -> tuple[SkippedPatch, ...]:
    """Those that would have changed wheels of these versions, or their source."""
    found = []
    for patch in skipped:
        if _would_change(patch, versions):
            found.append(SkippedPatch(name=patch.name, bug=patch.spec.summary.rstrip(".") + "."))
    return tuple(found)


def describe_skipped(patches: Sequence[SkippedPatch]) -> list[str]:
    """A sentence for each, unless there are many."""
    if len(patches) <= _MOST_DESCRIBED:
        return [str(patch) for patch in patches]
    names = name_briefly([patch.name for patch in patches])
    return [f"These patches were skipped, so their bugs stay: {names}."]


def _would_change(patch: Patch, versions: Mapping[str, Version]) -> bool:
    for edit in patch.spec.edits:
        for name, version in versions.items():
            is_its_target = edit.target == name or edit.target.startswith(SOURCE_PREFIX)
            if is_its_target and version in edit.versions:
                return True
    return False


def known_issues(
    recipe: Recipe, release: Version, carried: Iterable[Patch] = ()
) -> tuple[KnownIssue, ...]:
    """A case that a probe or a rule leaves out with no reason is a known issue too."""
    checks, platform = recipe.checks, recipe.platform
    issues = [
        KnownIssue(name=name, summary=issue.summary, cases=issue.cases, link=issue.link)
        for name, issue in checks.issues_for(platform, release, fixes_of(carried)).items()
    ]
    setups = [*checks.probes.values(), *checks.rules_for(platform, release)]
    cases: list[str] = []
    for setup in setups:
        for case in setup.leave_out:
            if case not in cases:
                cases.append(case)
    if cases:
        summary = "The recipe leaves some cases out of the checks, and gives no reason."
        issues.append(KnownIssue(name="left-out", summary=summary, cases=tuple(cases)))
    return tuple(issues)


def known_bugs(
    recipe: Recipe, release: Version, carried: Sequence[Patch], others: Iterable[Patch] = ()
) -> KnownBugs | None:
    """Of a set that has the `carried` patches. Some of the `others` could be added to it."""
    listed = load_bugs()
    if recipe.project != listed.project:
        return None
    lacking = [patch for patch in others if patch.is_for_release(release)]
    fixed, still_open = [], []
    for bug in listed.of(recipe, release):
        patch = bug.fixed_by(carried)
        if patch:
            fixed.append(KnownBug.of(bug, patch))
        else:
            still_open.append(KnownBug.of(bug, bug.fixed_by(lacking)))
    is_measured = release in listed.measured
    return KnownBugs(measured=is_measured, fixed=tuple(fixed), open=tuple(still_open))


def origins(wheels: Iterable[WheelRecord]) -> list[str]:
    """Which wheels are not upstream's, and which inputs nobody has vouched for, in sentences."""
    sentences = []
    for wheel in wheels:
        if wheel.third_party:
            sentences.append(f"{wheel.name} is a third party's binary, from {wheel.third_party}.")
        for file in wheel.inputs:
            if file.hashed_on_first_use:
                sentences.append(
                    f"{file.file} has no published hash. It was trusted on first use, with the "
                    f"sha256 {file.sha256}."
                )
    return sentences
