"""The quick check: whether a patch's edits fit a release. Nothing is built or run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from packaging.version import Version

from jaxbuild.catalog.patches import SOURCE_PREFIX, Edit, Patch
from jaxbuild.catalog.ranges import VersionRange
from jaxbuild.fetching.cache import code_version, key_of
from jaxbuild.fetching.indexes import with_hash
from jaxbuild.patching.applying import PatchConflict, apply_patches, paths_named
from jaxbuild.patching.drafts import Draft
from jaxbuild.patching.folders import Folder
from jaxbuild.patching.layout import Installed
from jaxbuild.proving.members import Members
from jaxbuild.proving.published import Published
from jaxbuild.proving.results import Finding, Verdict
from jaxbuild.support.trees import Tree

_WORST_FIRST = (Verdict.CONFLICT, Verdict.OBSOLETE, Verdict.UNAVAILABLE, Verdict.APPLIES)
_ANY = VersionRange.parse("*")


def edits_at(patch: Patch, release: Version, published: Published) -> list[Edit]:
    return [e for e in patch.spec.edits if published.version(e.target, release) in e.versions]


def with_edits(patch: Patch, edits: Sequence[Edit]) -> Patch:
    """The patch with just these edits, each for any version."""
    unbound = tuple(edit.model_copy(update={"versions": _ANY}) for edit in edits)
    return replace(patch, spec=patch.spec.model_copy(update={"edits": unbound}))


def fit(
    patch: Patch, release: Version, published: Published, sources: Mapping[str, Path]
) -> Finding:
    """The worst finding among the patch's targets. `sources` has trees for `source:` targets."""
    findings = []
    for target in dict.fromkeys(edit.target for edit in edits_at(patch, release, published)):
        earlier = published.patches_before(patch.name, release)
        if target in sources:
            findings.append(_fit_tree(Folder(sources[target]), earlier, patch, target, release))
        elif target.startswith(SOURCE_PREFIX):
            option = f"--source {target.removeprefix(SOURCE_PREFIX)}=DIR"
            findings.append(Finding(Verdict.UNAVAILABLE, f"it edits a source tree: give {option}"))
        else:
            findings.append(_fit_file(earlier, patch, target, release, published))
    return min(findings, key=lambda finding: _WORST_FIRST.index(finding.verdict))


def after_patches(tree: Tree, patches: Sequence[Patch], target: str, version: Version) -> Draft:
    """The tree by its installed paths, with those of the patches that fit."""
    draft = Draft(tree if target.startswith(SOURCE_PREFIX) else Installed(tree))
    for patch in patches:
        with suppress(PatchConflict):  # It gets a verdict of its own.
            draft.take(apply_patches(draft, [patch], target, version).changes)
    return draft


def as_found_by(
    patches: Sequence[Patch], tree: Tree, earlier: list[Patch], target: str, version: Version
) -> Draft:
    """The tree after those earlier patches that share a file with these. No other can matter."""
    stock = after_patches(tree, [], target, version)

    def paths(of: Patch) -> set[str]:
        return {p for edit in of.edits_for(target, version) for p in paths_named(stock, of, edit)}

    shared = {path for patch in patches for path in paths(patch)}
    in_the_way: list[Patch] = []
    for other in reversed(earlier):
        if shared & (theirs := paths(other)):
            shared |= theirs
            in_the_way.insert(0, other)
    return after_patches(stock, in_the_way, target, version)


def _fit_file(
    earlier: list[Patch], patch: Patch, target: str, release: Version, published: Published
) -> Finding:
    file = published.file(target, release)
    if not file:
        return Finding(Verdict.UNAVAILABLE, f"the index has no {target} for {published.platform}")
    file, sha256 = with_hash(file)
    fetcher = published.fetcher
    patches = [p for p in (*earlier, patch) if p.edits_for(target, file.version)]
    key = key_of(
        code_version("patching", "proving"),
        sha256,
        [p.fingerprint(target, file.version) for p in patches],
    )
    if known := Finding.recalled(fetcher.cache.recall("fits", key)):
        return known
    with Members(file, fetcher) as tree:
        finding = _fit_tree(tree, earlier, patch, target, file.version)
    fetcher.cache.remember("fits", key, asdict(finding))
    return finding


def _fit_tree(
    tree: Tree, earlier: list[Patch], patch: Patch, target: str, version: Version
) -> Finding:
    base = as_found_by([patch], tree, earlier, target, version)
    try:
        outcome = apply_patches(base, [patch], target, version)
    except PatchConflict as conflict:
        return Finding(Verdict.CONFLICT, conflict.reason, conflict.hunk, conflict.found)
    if outcome.obsolete:
        return Finding(Verdict.OBSOLETE, f"its edits change nothing in {target}")
    return Finding(Verdict.APPLIES)
