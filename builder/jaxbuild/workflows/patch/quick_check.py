"""The quick check: whether a patch's edits fit a release, and how far a new edit reaches."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Edit, Patch
from jaxbuild.formats.catalog.ranges import VersionRange, release_of
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import key_of
from jaxbuild.support.parallel import in_parallel
from jaxbuild.tools.cache import Cache, code_version
from jaxbuild.tools.patching.edits import (
    PatchConflict,
    apply_patches,
    paths_named,
    rivals_of,
    way_out,
)
from jaxbuild.tools.patching.file_trees import Draft, Folder, Installed, Tree
from jaxbuild.workflows.patch.published import Members, Published

_BATCH = 8
# A proof also rests on the newest NumPy and SciPy, so it is kept only to resume a sweep.
_SECONDS_KEPT = 24 * 60 * 60


class PatchVerdict(StrEnum):
    APPLIES = "applies"
    PROVEN = "proven"
    OBSOLETE = "obsolete"
    CONFLICT = "conflict"
    INEFFECTIVE = "ineffective"
    HARMFUL = "harmful"
    NEEDED = "needed"
    UNAVAILABLE = "unavailable"


_ALWAYS_WRONG = (
    PatchVerdict.CONFLICT,
    PatchVerdict.INEFFECTIVE,
    PatchVerdict.HARMFUL,
    PatchVerdict.NEEDED,
)


@dataclass(frozen=True)
class PatchStatus:
    """Plain data, so that it can be cached."""

    verdict: PatchVerdict
    detail: str = ""
    hunk: str = ""
    """With `found`, for a conflict: what did not fit, and the code that is there now."""
    found: str = ""
    broken_reproducer: bool = False
    remedy: str = ""
    """If the usual one for its verdict does not apply."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return replace(cls(**data), verdict=PatchVerdict(data["verdict"]))


@dataclass(frozen=True)
class PatchResult:
    patch: str
    release: Version
    platform: str
    in_range: bool
    finding: PatchStatus

    @property
    def needs_action(self) -> bool:
        """Just outside its range, a patch is meant to be obsolete."""
        verdict = self.finding.verdict
        if verdict in _ALWAYS_WRONG:
            return True
        if not self.in_range:
            return False
        return verdict == PatchVerdict.OBSOLETE or self.finding.broken_reproducer

    def as_json(self) -> dict[str, object]:
        return {
            "patch": self.patch,
            "release": str(self.release),
            **asdict(self.finding),
            "platform": self.platform,
            "in_range": self.in_range,
            "needs_action": self.needs_action,
        }


def recall_proof(cache: Cache, key: str) -> Any:
    """What `remember_proof` stored, or None if that is absent or too old."""
    match cache.recall("proofs", key):
        case [made, known] if 0 <= time.time() - made < _SECONDS_KEPT:
            return known
    return None


def remember_proof(cache: Cache, key: str, data: object) -> None:
    cache.remember("proofs", key, [time.time(), data])


_WORST_FIRST = ("conflict", "obsolete", "unavailable", "applies")


def edits_at(patch: Patch, release: Version, published: Published) -> list[Edit]:
    return [e for e in patch.spec.edits if published.version(e.target, release) in e.versions]


def nearest_in_range(patch: Patch, release: Version, published: Published) -> Version | None:
    """The last release before this one that the patch covers, or else the first after it."""
    covered = [other for other in published.releases if edits_at(patch, other, published)]
    older = [other for other in covered if other < release]
    if older:
        return max(older)
    return min(covered, default=None)


def with_edits(patch: Patch, edits: Sequence[Edit]) -> Patch:
    """The patch with just these edits, each for any version."""
    unbound = tuple(e.model_copy(update={"versions": VersionRange.parse("*")}) for e in edits)
    return replace(patch, spec=patch.spec.model_copy(update={"edits": unbound}))


def fit(
    patch: Patch, release: Version, published: Published, sources: Mapping[str, Path]
) -> PatchStatus:
    """The worst finding among the patch's targets. `sources` has trees for `source:` targets."""
    unmet = _unmet_requirement(patch, release, published)
    if unmet:
        return PatchStatus(PatchVerdict.CONFLICT, unmet)
    findings = []
    for target in dict.fromkeys(edit.target for edit in edits_at(patch, release, published)):
        earlier = published.patches_before(patch.name, release)
        if target in sources:
            findings.append(_fit_tree(Folder(sources[target]), earlier, patch, target, release))
        elif target.startswith(SOURCE_PREFIX):
            option = f"--source {target.removeprefix(SOURCE_PREFIX)}=DIR"
            findings.append(
                PatchStatus(PatchVerdict.UNAVAILABLE, f"it edits a source tree: give {option}")
            )
        else:
            findings.append(_fit_file(earlier, patch, target, release, published))
    return min(findings, key=lambda finding: _WORST_FIRST.index(finding.verdict))


def _unmet_requirement(patch: Patch, release: Version, published: Published) -> str | None:
    if not patch.spec.requires:
        return None
    targets = {edit.target for edit in patch.spec.edits} | {r.target for r in patch.spec.requires}
    versions = {target: published.version(target, release) for target in targets}
    others = published.catalog.patches_for(published.recipe(release))
    lacking = patch.lacks(others, versions)
    if not lacking:
        return None
    return f"it requires {lacking.patch}, which does not cover this release"


def after_patches(tree: Tree, patches: Sequence[Patch], target: str, version: Version) -> Draft:
    """The tree by its installed paths, with those of the patches that fit."""
    draft = Draft(tree if target.startswith(SOURCE_PREFIX) else Installed(tree))
    for patch in patches:
        with suppress(PatchConflict):  # It gets a verdict of its own.
            outcome = apply_patches(draft, [patch], target, version, check_syntax=False)
            draft.take(outcome.changes)
    return draft


def as_found_by(
    patches: Sequence[Patch], tree: Tree, earlier: list[Patch], target: str, version: Version
) -> Draft:
    """The tree after those earlier patches that share a file with these. No other can matter."""
    stock = after_patches(tree, [], target, version)

    def paths(patch: Patch) -> set[str]:
        named: set[str] = set()
        for edit in patch.edits_for(target, version):
            named.update(paths_named(stock, patch, edit))
        return named

    shared: set[str] = set()
    for patch in patches:
        shared |= paths(patch)
    in_the_way: list[Patch] = []
    for other in reversed(earlier):
        theirs = paths(other)
        if shared & theirs:
            shared |= theirs
            in_the_way.insert(0, other)
    return after_patches(stock, in_the_way, target, version)


def _fit_file(
    earlier: list[Patch], patch: Patch, target: str, release: Version, published: Published
) -> PatchStatus:
    file = published.file(target, release)
    if not file:
        return PatchStatus(
            PatchVerdict.UNAVAILABLE, f"the index has no {target} for {published.platform}"
        )
    file, sha256 = published.fetcher.with_hash(file)
    patches = [p for p in (*earlier, patch) if p.edits_for(target, file.version)]
    fingerprints = [p.fingerprint(target, file.version) for p in patches]
    key = key_of(code_version("tools/patching", "workflows/patch"), sha256, fingerprints)
    known = published.cache.recall("fits", key)
    if known:
        return PatchStatus.from_json(known)
    with Members(file, published.fetcher, published.cache) as tree:
        finding = _fit_tree(tree, earlier, patch, target, file.version)
    published.cache.remember("fits", key, asdict(finding))
    return finding


def _fit_tree(
    tree: Tree, earlier: list[Patch], patch: Patch, target: str, version: Version
) -> PatchStatus:
    base = as_found_by([patch], tree, earlier, target, version)
    try:
        outcome = apply_patches(base, [patch], target, version)
    except PatchConflict as conflict:
        status = PatchStatus(PatchVerdict.CONFLICT, conflict.reason, conflict.hunk, conflict.found)
        if conflict.own_remedy:
            return replace(status, remedy=conflict.own_remedy)
        stock = after_patches(tree, [], target, version)
        rivals = rivals_of(patch, earlier, stock, target, version)
        if not rivals:
            return status
        names = " and ".join(rival.name for rival in rivals)
        detail = f"it does not fit together with {names}: {conflict.reason}"
        return replace(status, detail=detail, remedy=way_out(patch, rivals))
    if outcome.obsolete:
        return PatchStatus(PatchVerdict.OBSOLETE, f"its edits change nothing in {target}")
    return PatchStatus(PatchVerdict.APPLIES)


class _Unfit(BadInput):
    """The new edits cannot be made in a release."""


@dataclass(frozen=True)
class Standing:
    """Positions among the patch's edits."""

    fitting: tuple[int, ...] = ()
    failing: tuple[int, ...] = ()


def apply_fitting(tree: Draft, patch: Patch | None, target: str, version: Version) -> Standing:
    """Apply, one at a time, those of the patch's edits for this version that fit."""
    if not patch:
        return Standing()
    fitting, failing = [], []
    for position, edit in enumerate(patch.spec.edits):
        if edit not in patch.edits_for(target, version):
            continue
        if _try_edit(tree, patch, edit, version):
            fitting.append(position)
        else:
            failing.append(position)
    return Standing(tuple(fitting), tuple(failing))


@dataclass(frozen=True)
class EditTrial:
    """New edits, tried after those of `present` that fit."""

    new: Patch
    present: Patch | None
    target: str
    published: Published

    def standing_at(self, release: Version) -> Standing:
        """How the present edits stand there. Raises BadInput if the new ones do not fit."""
        target, file = self.target, self.published.file(self.target, release)
        if not file:
            raise self.published.no_such(release)
        own = [self.present, self.new] if self.present else [self.new]
        earlier = self.published.patches_before(self.new.name, release)
        with Members(file, self.published.fetcher, self.published.cache) as members:
            tree = as_found_by(own, members, earlier, target, file.version)
            standing = apply_fitting(tree, self.present, target, file.version)
            try:
                if apply_patches(tree, [self.new], target, file.version).applied:
                    return standing
                reason = "they are already applied"
            except PatchConflict as conflict:
                reason = conflict.reason
        raise _Unfit(
            f"The edits cannot be made in {target} {file.version}: {reason}.",
            "Fix them, then run this command again.",
        )

    def reach(self, release: Version, standing: Standing) -> SpecifierSet:
        """The target's versions in the unbroken run of like releases around this one.

        If the run reaches the newest release it has no end, so that a later release gives a
        conflict, and never a wheel that silently lacks the patch.
        """
        published = self.published
        older = [other for other in reversed(published.releases) if other < release]
        newer = [other for other in published.releases if other > release]
        oldest_alike, _ = self._walk(older, standing)
        _, first_unlike = self._walk(newer, standing)
        start = published.version(self.target, oldest_alike or release)
        bounds = f">={release_of(start)}"
        if first_unlike:
            end = published.version(self.target, first_unlike)
            bounds += f",<{release_of(end)}"
        return SpecifierSet(bounds)

    def _walk(
        self, releases: list[Version], standing: Standing
    ) -> tuple[Version | None, Version | None]:
        """The last of `releases` in the run, and the first that ends it."""
        published = self.published
        last = None

        def is_like(release: Version) -> bool | None:
            """None for a release that lacks the target, and so does not end the run."""
            if not published.file(self.target, release):
                return None
            try:
                return self.standing_at(release) == standing
            except _Unfit:
                return False

        covered = [r for r in releases if published.catalog.recipe_for(published.platform, r)]
        for start in range(0, len(covered), _BATCH):
            batch = covered[start : start + _BATCH]
            for release, like in zip(batch, in_parallel(is_like, batch), strict=True):
                if like is False:
                    return last, release
                if like:
                    last = release
        return last, None


def _try_edit(tree: Draft, patch: Patch, edit: Edit, version: Version) -> bool:
    try:
        outcome = apply_patches(tree, [with_edits(patch, [edit])], edit.target, version)
    except PatchConflict:
        return False
    tree.take(outcome.changes)
    return bool(outcome.applied)
