"""The audit of a set: each wheel's own findings, which are cached, then those of the whole.

A failed audit stops the other checks, unless only `audit-dependencies` has failed. The audit does
not see a library that is loaded at run time. It reads the CPU features that jaxlib's own guard asks
for, and does not scan instructions. On macOS it does not look for missing symbols, and checks only
that a signature is present. Known problems of published wheels are reported, and fail no check.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import TypeAdapter, ValidationError

from jaxbuild.checking.audit import vendor_code
from jaxbuild.checking.audit.expectations import fit_findings, promise_findings
from jaxbuild.checking.audit.findings import (
    AuditIssue,
    Inspection,
    Package,
    is_requirement,
    tags_in,
)
from jaxbuild.checking.audit.suppliers import library_findings
from jaxbuild.formats.catalog.promises import Promises, common_promises
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.report import Check, Evidence
from jaxbuild.formats.wheel_set import WheelFile, WheelSet
from jaxbuild.support.errors import Interrupted
from jaxbuild.support.files import key_of, sha256_of
from jaxbuild.support.parallel import ahead_of_time, in_parallel
from jaxbuild.tools.cache import Cache, code_version
from jaxbuild.tools.context import Context
from jaxbuild.tools.wheels.wheel import Wheel

_REBUILD = "Build the wheel again, or ask its maker for an undamaged copy."
# Each check: what a pass means (None if it is left out when it has nothing to say), and the remedy.
_CHECKS = {
    "record": ("Every file matches RECORD", "Download or build the wheel again."),
    "metadata": ("File names, METADATA and WHEEL agree", _REBUILD),
    "layout": ("Every file is installed in a valid place", _REBUILD),
    "tags": ("The binaries match the wheel's tags", "Retag the wheel, or build it for its tag."),
    "loading": ("The binaries are not damaged", _REBUILD),
    "libraries": (
        "Each needed library is bundled, declared or part of the system",
        "Bundle that library beside the binary, or link it statically. If users must install it, "
        "name it under [promises.libraries] in a recipe.",
    ),
    "dependencies": (
        None,
        "Require a version of that project that has the library, with a patch of the kind "
        "`requirements`. If you skipped such a patch, build the set again with it.",
    ),
    "members": ("No required file is missing", _REBUILD),
    "gpu": (None, "Build for those GPUs too, or change gpu_architectures in the recipe."),
    "cpu": (None, "Build for the recipe's baseline, or change cpu_features in the recipe."),
    "set": (
        "The wheels are compatible with each other",
        "A set has one wheel of each project, all for one release, Python and platform. "
        "`jaxbuild wheel` chooses such a set.",
    ),
}
_VENDOR_CHECKS = {
    vendor_code.CHECK: (
        None,
        "Require a version of that project that has the code, with a patch of the kind "
        "`requirements`. If you skipped such a patch, build the set again with it.",
    ),
}
_RETRY = "Run it again where the index of the dependencies can be reached."
_LISTED = 20
_AT_ONCE = 4
_WORTH_STARTING_EARLY = 1 << 20
_TOLERATED = ", a known bug"


@dataclass
class EarlyAudit:
    """Reads large wheels while other work goes on. `audit_set` then finds that in the cache."""

    cache: Cache
    _start: Callable[[WheelFile], object]
    has_started: bool = False

    def add(self, wheel: WheelFile) -> None:
        is_large = wheel.path.stat().st_size >= _WORTH_STARTING_EARLY
        if is_large and self.cache.recall("audit", _key_of(wheel)) is None:
            self.has_started = True
            self._start(wheel)


@contextmanager
def early_audit(context: Context) -> Iterator[EarlyAudit]:
    """The end of the block waits until the wheels that were added have been read."""

    def inspect(wheel: WheelFile, stop: threading.Event) -> None:
        _inspect(wheel, context, stop)

    with ahead_of_time(inspect, _AT_ONCE) as start:
        yield EarlyAudit(context.cache, start)


def audit_set(
    wheels: Sequence[Path],
    *,
    recipe: Recipe | None,
    context: Context,
    hashes: Mapping[Path, str] | None = None,
) -> list[Check]:
    """`hashes` spares a reading of the wheels whose sha256 the caller has just taken."""
    taken = hashes or {}
    known = {}
    for path in wheels:
        known[path] = taken.get(path) or _sha256(path)
    findings = list(_judge(_inspect_all(known, context), recipe, context))
    files = {path.name: sha256 for path, sha256 in known.items()}
    return [check.model_copy(update={"wheels": files}) for check in _checks(findings, _CHECKS)]


def audit_installed(distributions: Sequence[Distribution], *, recipe: Recipe | None) -> list[Check]:
    """Only whether they fit each other: the other checks need the wheels themselves."""
    packages = [_package_of(installed) for installed in distributions]
    findings = list(fit_findings(packages, promises_of(recipe), recipe))
    return list(_checks(findings, ["set"]))


def audit_vendor_libraries(installed: Sequence[Distribution], wheel_set: WheelSet) -> list[Check]:
    """Of the projects that were installed with the set. Nothing if it promises no GPU."""
    promises = promises_of(wheel_set.recipe)
    gpus: list[str] = []
    for wheel in wheel_set.wheels:
        for promise in promises.made_of(wheel.name, wheel.version):
            gpus += promise.gpu_architectures
    table = wheel_set.library_check
    if not (table and gpus):
        return []
    findings = vendor_code.vendor_code_findings(installed, table, promises.in_order(gpus), promises)
    return list(_checks(list(findings), _VENDOR_CHECKS))


def _package_of(installed: Distribution) -> Package:
    wheel_file = installed.read_text("WHEEL") or ""
    tag_texts = sorted(map(str, tags_in(wheel_file.encode())))
    if not tag_texts:
        tag_texts = ["py3-none-any"]
    return Package(
        project=canonicalize_name(installed.name),
        version_text=installed.version,
        tag_texts=tag_texts,
        requires_python="",
        requires=list(filter(is_requirement, installed.requires or ())),
        files={},
    )


def _sha256(path: Path) -> str:
    with Wheel(path):  # This refuses what is no wheel, before it is read to its end.
        return sha256_of(path)


def _inspect_all(hashes: Mapping[Path, str], context: Context) -> list[Inspection]:
    def inspect(path: Path) -> Inspection:
        wheel = WheelFile(path, hashes[path])
        return _recalled(wheel, context.cache) or _inspect(wheel, context, threading.Event())

    return in_parallel(inspect, hashes, _AT_ONCE)


def _key_of(wheel: WheelFile) -> str:
    return key_of(code_version("checking/audit", "tools/wheels"), wheel.path.name, wheel.sha256)


@cache
def _adapter() -> TypeAdapter[Inspection]:
    return TypeAdapter(Inspection)


def _recalled(wheel: WheelFile, cache: Cache) -> Inspection | None:
    try:
        return _adapter().validate_python(cache.recall("audit", _key_of(wheel)))
    except ValidationError:
        return None


def _inspect(wheel: WheelFile, context: Context, stop: threading.Event) -> Inspection:
    # The readers of binaries are slow to import.
    from jaxbuild.checking.audit.scan import inspect_wheel

    title = f"Auditing {wheel.path.name}"
    with Wheel(wheel.path) as opened, context.progress.task(title, "bytes") as show:

        def advance(done: int, total: int | None) -> None:
            if stop.is_set():
                raise Interrupted("Interrupted.", "Run the command again.")
            show(done, total)

        inspection = inspect_wheel(opened, context.cache.folder("scratch"), advance)
    context.cache.remember("audit", _key_of(wheel), asdict(inspection))
    return inspection


def promises_of(recipe: Recipe | None) -> Promises:
    common = common_promises()
    return recipe.promises.on_top_of(common) if recipe else common


def _judge(
    wheels: Sequence[Inspection], recipe: Recipe | None, context: Context
) -> Iterator[AuditIssue]:
    promises = promises_of(recipe)
    for wheel in wheels:
        tolerated: list[re.Pattern[str]] = []
        for promise in promises.made_of(wheel.project, wheel.version):
            tolerated += promise.tolerated
        for finding in (*wheel.findings, *promise_findings(wheel, promises)):
            if finding.fails and any(pattern.search(finding.text) for pattern in tolerated):
                finding = AuditIssue(finding.check, finding.text + _TOLERATED, fails=False)
            yield replace(finding, text=f"{wheel.project}: {finding.text}")
    yield from library_findings(wheels, promises, recipe, context)
    yield from fit_findings(wheels, promises, recipe)


def _checks(findings: Sequence[AuditIssue], names: Iterable[str]) -> Iterator[Check]:
    for name in names:
        meaning_of_a_pass, remedy = (_CHECKS | _VENDOR_CHECKS)[name]
        own = [finding for finding in findings if finding.check == name]
        faults = [finding.text for finding in own if finding.fails]
        unjudged = [finding.text for finding in own if not finding.judged]
        notes = [finding.text for finding in own]
        if meaning_of_a_pass:
            notes.insert(0, meaning_of_a_pass)

        if faults:
            yield Check(
                name=f"audit-{name}",
                kind="audit",
                status="failed",
                blame="wheels",
                evidence=Evidence.INSPECTED,
                detail=_detail_of(faults),
                remedy=remedy,
            )
        elif unjudged:
            yield Check.not_run(f"audit-{name}", unjudged[0], _RETRY, kind="audit")
        elif notes:
            yield Check(
                name=f"audit-{name}",
                kind="audit",
                status="passed",
                evidence=Evidence.INSPECTED,
                detail=_detail_of(notes),
            )


def remarks_in(check: Check) -> str:
    """What limits the pass of one of these checks, such as a known bug or a library to install."""
    meaning_of_a_pass, _ = _CHECKS.get(check.name.removeprefix("audit-"), (None, ""))
    if meaning_of_a_pass:
        return check.detail.removeprefix(meaning_of_a_pass).removeprefix("; ")
    return check.detail if _TOLERATED in check.detail else ""


def _detail_of(texts: Sequence[str]) -> str:
    unique = list(dict.fromkeys(texts))
    listed = unique[:_LISTED]
    if len(unique) > _LISTED:
        listed.append(f"and {len(unique) - _LISTED} more")
    return "; ".join(listed)
