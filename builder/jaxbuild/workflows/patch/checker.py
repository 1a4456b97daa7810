"""Taking patches over their releases, and proving each by running its reproducer."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from jaxbuild.checking.grading import BugState, Reproduction, reproduction_of
from jaxbuild.checking.runners import runner_for
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Edit, Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import Catalog, dependents_of
from jaxbuild.formats.plan import Plan
from jaxbuild.formats.request import PatchChoice, Request
from jaxbuild.formats.wheel_set import WheelSet
from jaxbuild.making.pairing import Gap
from jaxbuild.support.errors import BadInput, BuildFailed
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Host, Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.progress import Progress
from jaxbuild.target.devices import CannotRun
from jaxbuild.tools.cache import code_version
from jaxbuild.tools.context import Context
from jaxbuild.tools.patching.file_trees import Folder
from jaxbuild.tools.venvs import Installer, NotInstallable
from jaxbuild.workflows.patch.joint_proof import JointProof
from jaxbuild.workflows.patch.published import Published, home_platform
from jaxbuild.workflows.patch.quick_check import (
    PatchResult,
    PatchStatus,
    PatchVerdict,
    edits_at,
    fit,
    nearest_in_range,
    recall_proof,
    remember_proof,
    with_edits,
)
from jaxbuild.workflows.pipeline import make_set, plan_set, run_jobs

_NEEDS_BUILD = "a proof would take a build from source"


@dataclass(frozen=True)
class PatchTrial:
    """One patch on one release of one platform."""

    patch: Patch
    release: Version
    published: Published

    @property
    def edits(self) -> list[Edit]:
        """Empty if the release is outside the patch's range."""
        return edits_at(self.patch, self.release, self.published)

    @property
    def edits_source(self) -> bool:
        return any(edit.target.startswith(SOURCE_PREFIX) for edit in self.edits)

    @property
    def is_proven_jointly(self) -> bool:
        """Whether the reproducers of the known bugs prove it, as it has none of its own."""
        spec = self.patch.spec
        return bool(spec.fixes) and not spec.reproducer and not self.edits_source

    def quick(self, sources: Mapping[str, Path]) -> PatchResult:
        """Whether the edits fit. Nothing is run."""
        patch, release, published = self.patch, self.release, self.published
        finding = (
            fit(patch, release, published, sources) if self.edits else self._status_outside_range()
        )
        return PatchResult(patch.name, release, published.platform.name, bool(self.edits), finding)

    def proven(self, quick: PatchResult) -> PatchResult:
        """Run the reproducer in a set without the patch, and then in a set with it."""
        if self.is_proven_jointly:
            with self.published.cache.scratch() as bytecode:
                return _prove_jointly([(self, quick)], bytecode)[0]
        # A converted wheel does not exist before its set is built, so only a proof can judge it.
        converted = any(self.published.converts(edit.target, self.release) for edit in self.edits)
        unseen = converted and quick.finding.verdict == PatchVerdict.UNAVAILABLE
        if quick.in_range and quick.finding.verdict != PatchVerdict.APPLIES and not unseen:
            return quick
        finding = self._prove()
        if unseen and finding.verdict == PatchVerdict.APPLIES:
            finding = replace(finding, verdict=PatchVerdict.UNAVAILABLE)
        self.published.progress.note(f"{quick.patch} {quick.release}: {finding.verdict}")
        return replace(quick, finding=finding)

    def _status_outside_range(self) -> PatchStatus:
        """Edits cannot show whether a bug is there, only whether the range could be widened."""
        patch, published = self.patch, self.published
        verdict, detail = PatchVerdict.UNAVAILABLE, "outside its range"
        inside = nearest_in_range(patch, self.release, published)
        if inside:
            widened = with_edits(patch, edits_at(patch, inside, published))
            match fit(widened, self.release, published, {}).verdict:
                case PatchVerdict.OBSOLETE:
                    verdict = PatchVerdict.OBSOLETE
                    detail += ", where its edits would change nothing"
                case PatchVerdict.APPLIES:
                    detail += ", where its edits would fit"
                case PatchVerdict.CONFLICT:
                    detail += ", where its edits would not fit"
        return PatchStatus(verdict, detail)

    def _prove(self) -> PatchStatus:
        if not self.patch.spec.reproducer:
            return self.not_proven("it has no reproducer")
        if self.edits_source:
            return self.not_proven(_NEEDS_BUILD)
        found = self.published.set_of(self.release)
        if isinstance(found, Gap):
            return self.not_proven(f"there is no {self.published.platform} set to run: {found}")
        try:
            before, after = self.plan(found[0], [self.patch], patched=False), None
            if self.edits:
                after = self.plan(found[0], [self.patch], patched=True)
            if any(wheel.route == "source" for wheel in (after or before).wheels):
                return self.not_proven(_NEEDS_BUILD)
            return self._judge_once(before, after)
        except (BadInput, BuildFailed) as error:  # Such as another patch's conflict.
            return self.not_proven(f"its set cannot be made: {error.message.splitlines()[0]}")

    def plan(self, python: Python, proven: Sequence[Patch], *, patched: bool) -> Plan:
        """The release's set, with or without the patches that are to be `proven`."""
        release, published = self.release, self.published
        by_name = {patch.name: patch for patch in proven}
        patches = {**published.catalog.patches, **by_name}
        # Those that require them are left out of both sets, so that nothing else differs.
        versions = {w: published.version(w, release) for w in published.recipe(release).wheels}
        skipped: set[str] = set()
        for name in by_name:
            skipped |= dependents_of(name, patches.values(), versions) - by_name.keys()
        if not patched:
            skipped.update(by_name)
        request = Request(
            published.platform,
            str(release),
            python,
            # They are added, so that a patch which no recipe lists yet can still be proven.
            patches=PatchChoice(added=tuple(proven), skipped=frozenset(skipped)),
            nightly_index=published.nightly_index,
        )
        return plan_set(request, published.catalog, published.context)

    def _judge_once(self, before: Plan, after: Plan | None) -> PatchStatus:
        cache, folder = self.published.cache, Folder(self.patch.folder)
        files = [path for path in folder if path != "patch.toml" and "__pycache__" not in path]
        key = key_of(
            code_version("workflows/patch"),
            [[wheel.file, wheel.inputs[0].sha256] for wheel in before.wheels],
            [wheel.file for wheel in after.wheels] if after else None,
            {path: hashlib.sha256(folder.read(path)).hexdigest() for path in files},
            self.patch.spec.model_dump(mode="json", include={"reproducer"}),
            [str(self.published.host), str(self.published.platform), str(before.python)],
        )
        known = recall_proof(cache, key)
        if known is not None:
            return PatchStatus.from_json(known)
        finding = self._judge(before, after)
        if finding.verdict in (PatchVerdict.PROVEN, PatchVerdict.OBSOLETE):
            remember_proof(cache, key, asdict(finding))
        return finding

    def _judge(self, before: Plan, after: Plan | None) -> PatchStatus:
        without = self._run(before)
        where = f"{self.published.platform}, Python {before.python}"
        if without.verdict == BugState.ABSENT:
            detail = f"the reproducer passes without the patch ({where})"
            return PatchStatus(PatchVerdict.OBSOLETE, detail)
        if without.verdict != BugState.PRESENT:
            return self.not_proven(without.detail, broken=without.verdict == BugState.BROKEN)
        if not after:
            return PatchStatus(PatchVerdict.NEEDED, f"the bug is there too: {without.detail}")
        patched = self._run(after)
        if patched.verdict == BugState.ABSENT:
            return PatchStatus(PatchVerdict.PROVEN, where)
        if patched.verdict == BugState.CANNOT_RUN:
            return self.not_proven(patched.detail)
        return PatchStatus(PatchVerdict.INEFFECTIVE, f"with the patch: {patched.detail}")

    def _run(self, plan: Plan) -> Reproduction:
        context = self.published.context
        return reproduce(self.patch, make_set(plan, context), context)

    def not_proven(self, reason: str, *, broken: bool = False) -> PatchStatus:
        """Where nothing could be run, all that is known is whether the edits fit."""
        verdict, detail = PatchVerdict.UNAVAILABLE, f"outside its range: {reason}"
        if self.edits:
            verdict, detail = PatchVerdict.APPLIES, f"not proven: {reason}"
        return PatchStatus(verdict, detail, broken_reproducer=broken)


def _prove_jointly(
    tried: Sequence[tuple[PatchTrial, PatchResult]], bytecode: Path
) -> list[PatchResult]:
    """The trials are of one release. One whose edits do not fit keeps its quick result."""
    trials = []
    for trial, quick in tried:
        if not quick.in_range or quick.finding.verdict == PatchVerdict.APPLIES:
            trials.append(trial)
    findings = {}
    if trials:
        found = _judge_jointly(trials, bytecode)
        if isinstance(found, str):
            findings = {trial.patch.name: trial.not_proven(found) for trial in trials}
        else:
            findings = found
        verdicts = Counter(finding.verdict for finding in findings.values())
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        trials[0].published.progress.note(f"{trials[0].release}: {counts}")
    return [replace(quick, finding=findings.get(quick.patch, quick.finding)) for _, quick in tried]


def _judge_jointly(trials: Sequence[PatchTrial], bytecode: Path) -> dict[str, PatchStatus] | str:
    """Each patch's finding, or else why nothing could be run."""
    first, published = trials[0], trials[0].published
    found = published.set_of(first.release)
    if isinstance(found, Gap):
        return f"there is no {published.platform} set to run: {found}"
    inside = [trial.patch for trial in trials if trial.edits]
    outside = [trial.patch for trial in trials if not trial.edits]
    try:
        before = first.plan(found[0], inside, patched=False)
        after = first.plan(found[0], inside, patched=True)
        if after.compiles:
            return _NEEDS_BUILD
        return JointProof(inside, outside, before, after, published.context, bytecode).judge_once()
    except CannotRun as error:
        return f"{error.message} {error.remedy}".strip()
    except (BadInput, BuildFailed, NotInstallable) as error:
        return f"its set cannot be made: {error.message.splitlines()[0]}"


def reproduce(patch: Patch, wheel_set: WheelSet, context: Context) -> Reproduction:
    """Run one reproducer and its control, in an environment that is deleted afterwards."""
    assert patch.spec.reproducer
    requires = patch.spec.reproducer.requires
    title = f"Running the reproducer of {patch.name}"

    def attempt(installer: Installer) -> Reproduction:
        try:
            runner = runner_for(wheel_set.recipe, context.host)
            bed = Testbed(wheel_set, runner.capabilities, requires=requires)
            jobs = bed.reproducer_jobs(patch, always_control=True)
            outcome = run_jobs(jobs, bed, runner, replace(context, installer=installer), title)
        except CannotRun as error:
            return Reproduction(BugState.CANNOT_RUN, f"{error.message} {error.remedy}")
        except NotInstallable as error:
            return Reproduction(BugState.BROKEN, f"The set does not install: {error.message}")
        return reproduction_of(patch, outcome.results)

    projects = [wheel.name for wheel in wheel_set.wheels]
    with context.installer.disposable(projects) as once:
        return once.retrying_after_damage(attempt, lambda seen: seen.verdict is BugState.BROKEN)


def plan_trials(
    patches: Sequence[Patch],
    releases: Sequence[str],
    catalog: Catalog,
    context: Context,
    nightly_index: str | None,
    *,
    ends: bool = False,
) -> list[PatchTrial]:
    """By patch, then oldest first. With no `releases`, each patch's range and its neighbours.

    With `ends`, only the first and the last release of each edit that can be run.
    """
    host = Host.current()
    homes = [home_platform(patch, catalog, host) for patch in patches]
    published = {home: Published(home, catalog, context, host, nightly_index) for home in homes}
    named = _releases_named(releases, published.values())
    trials = []
    for patch, home in zip(patches, homes, strict=True):
        if ends:
            tried = _ends_of(patch, published[home])
            if releases:
                tried = [release for release in tried if release in named[home]]
        elif releases:
            tried = sorted(named[home])
        else:
            tried = _range_of(patch, published[home])
        trials += [PatchTrial(patch, release, published[home]) for release in tried]
    if releases:
        _refuse_unknown(trials)
    if ends and not trials:
        raise BadInput(
            "No edit starts or ends at such a release that can be run.", "Leave out --ends."
        )
    return trials


def check_patches(
    trials: Sequence[PatchTrial], sources: Mapping[str, Path], progress: Progress, *, prove: bool
) -> list[PatchResult]:
    done = itertools.count(1)
    with progress.task("Applying edits") as advance:

        def counted(trial: PatchTrial) -> PatchResult:
            result = trial.quick(sources)
            advance(next(done), len(trials))
            return result

        results = in_parallel(counted, trials)
    if not prove:
        return results
    joint: dict[tuple[Version, str], list[int]] = {}
    for position, trial in enumerate(trials):
        if trial.is_proven_jointly:
            joint.setdefault((trial.release, trial.published.platform.name), []).append(position)
        else:
            results[position] = trial.proven(results[position])
    if not joint:
        return results
    with trials[0].published.cache.scratch() as bytecode:
        for _, positions in sorted(joint.items()):
            proven = _prove_jointly([(trials[p], results[p]) for p in positions], bytecode)
            for position, result in zip(positions, proven, strict=True):
                results[position] = result
    return results


def _releases_named(
    texts: Sequence[str], sources: Collection[Published]
) -> dict[Platform, set[Version]]:
    """Some platforms have no nightlies. That is an error only if none of these has any."""
    named: dict[Platform, set[Version]] = {source.platform: set() for source in sources}
    for text in texts:
        refusals = []
        for source in sources:
            try:
                named[source.platform].add(source.release_named(text))
            except BadInput as refusal:
                refusals.append(refusal)
        if refusals and len(refusals) == len(sources):
            raise refusals[0]
    return named


def _range_of(patch: Patch, published: Published) -> list[Version]:
    if not published.releases:
        raise BadInput(
            f"The index has no release of {published.project}, so {patch.name} cannot be checked.",
            "Check --index-url and pip's settings.",
        )
    covered = in_parallel(lambda release: edits_at(patch, release, published), published.releases)
    inside = set(itertools.compress(published.releases, covered)) or _bounds(patch)
    order = sorted(inside | {r for r in published.releases if not published.is_yanked(r)})
    found = set(inside)
    for older, newer in itertools.pairwise(order):
        if older in inside or newer in inside:  # The neighbours of the range are tried too.
            found |= {older, newer}
    return sorted(found)


def _ends_of(patch: Patch, published: Published) -> list[Version]:
    ends: set[Version] = set()
    for edit in patch.spec.edits:
        covered = [r for r in published.releases if edit in edits_at(patch, r, published)]
        for inwards in (covered, covered[::-1]):
            runnable = filter(published.can_run, inwards)
            ends.update(itertools.islice(runnable, 1))
    return sorted(ends)


def _bounds(patch: Patch) -> set[Version]:
    """A range that holds nothing published is still shown, by the versions that it names."""
    found = set()
    for edit in patch.spec.edits:
        for specifier in itertools.chain(*edit.versions.alternatives):
            with suppress(InvalidVersion):
                found.add(Version(specifier.version.removesuffix(".*")))
    return found


def _refuse_unknown(trials: list[PatchTrial]) -> None:
    known = {
        trial.release
        for trial in trials
        if trial.edits_source or trial.published.file(trial.published.project, trial.release)
    }
    for trial in trials:
        if trial.release not in known:
            raise trial.published.no_such(trial.release)
