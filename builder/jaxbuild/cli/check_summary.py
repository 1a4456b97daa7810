"""Checks as people read them: failures first, then a few lines that claim only what was seen."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxbuild.checking.audit.set_audit import remarks_in
from jaxbuild.checking.known_bugs import count_tested
from jaxbuild.cli.output import echo, keep_log, print_labelled, print_table, say, shorten
from jaxbuild.cli.summaries import print_title, print_wheels
from jaxbuild.formats.catalog.checks import KERNELS
from jaxbuild.formats.ledger import failures_of
from jaxbuild.formats.report import Check, Evidence, Report, describe_skipped, strength
from jaxbuild.formats.set_folder import FAILED_REPORT, install_line, install_notes
from jaxbuild.support.wording import counted, quote, some

Line = tuple[str, str]
"""A label, and its text."""

_AT_FAULT = {
    "wheels": "The wheels are at fault.",
    "test": "Your packages or scripts are at fault, not the wheels.",
    "machine": "This machine is at fault, not the wheels.",
}
_RESULTS = {"passed": "passed", "failed": "failed", "not-run": "did not run"}
_SEEN = {
    Evidence.HARDWARE: "passed on hardware",
    Evidence.EMULATED: "passed under emulation",
    Evidence.COMPILED: "compiled for the target, but did not run on it",
    Evidence.LOWERED: "only lowered for the target, and did not run on it",
    Evidence.INSPECTED: "passed an inspection, and did not run",
}
_NEEDS = {"audit-gpu": "GPUs", "audit-cpu": "CPU"}
_STAND_IN = re.compile(r"stand-ins? for ([^;,]+)")
_MOST_CAUSES = 4


def print_set(report: Report, folder: Path, *, verbose: bool) -> None:
    print_failures(report.checks, verbose=verbose, build=report)
    print_title(report)
    if report.status == "passed" or verbose:
        echo()
        print_wheels(report.wheels, verbose=verbose)
    echo()
    print_summary(report, verbose=verbose)
    echo()
    if report.status == "failed":
        say(f"The set failed, so no wheel was written. See {folder / FAILED_REPORT}.")
        if failures_of(report.checks) and all((folder / file).exists() for file in report.hashes):
            say("The set that is already in that folder has these wheels. Do not use it.")
        return
    for note in install_notes(report):
        say(note)
    say(f"The set is in {folder}, with the evidence `{report.evidence}`.")
    say(f"Install it on {report.platform}, with Python {report.python}:\n")
    echo(install_line(report, folder))


def print_checks(checks: Sequence[Check], *, verbose: bool = False) -> None:
    """For checks that belong to no report, so that nothing else says what the wheels run on."""
    print_failures(checks, verbose=verbose)
    if verbose:
        _print_table(checks)
        return
    needs = []
    for check in _with_status("passed", checks):
        if check.name in _NEEDS and not remarks_in(check):
            needs.append((_NEEDS[check.name], check.detail.replace("; ", "\n")))
    print_labelled([*_lines_of(checks, (), ()), *needs])


def print_summary(report: Report, *, verbose: bool) -> None:
    """All but the failures, which come before it."""
    sentences = [*report.notes, *describe_skipped(report.skipped_patches), *report.known_issues]
    if verbose:
        _print_table(report.checks)
        sentences += [text for _, text in bug_line(report)]
    else:
        print_labelled(_lines_of(report.checks, report.deciding_checks, bug_line(report)))
    if sentences:
        echo()
    for sentence in sentences:
        say(sentence)


def _print_table(checks: Sequence[Check]) -> None:
    rows = [(check.name, check.status, check.evidence or "-", check.detail) for check in checks]
    print_table(("Check", "Status", "Evidence", "Detail"), rows)
    for remedy in _remedies_of(_with_status("not-run", checks)):
        echo()
        say(remedy)


def print_failures(
    checks: Sequence[Check],
    *,
    verbose: bool,
    build: Report | None = None,
    of_set: str = "",
    explained: Sequence[Check] = (),
) -> None:
    """Each cause and remedy once. Those of the `explained` checks have been printed already."""
    failed = _with_status("failed", checks)
    alike: dict[tuple[str | None, str | None], list[Check]] = {}
    for check in failed:
        if check not in explained:
            alike.setdefault((check.blame, check.remedy or _way_out(check, build)), []).append(
                check
            )
    for (_, remedy), group in alike.items():
        print_blame(group, of_set)
        for cause in _causes_of(group, verbose=verbose):
            say(cause, indent=2)
        if remedy:
            say(remedy, indent=2)
        echo()
    if verbose and _outputs_of(failed):
        echo("\n\n".join(_outputs_of(failed)) + "\n")
    rerun = build.rerun if build else ()
    needs_debugging = any(not check.remedy for check in failed)
    if rerun and (needs_debugging or verbose):
        echo("To run the checks again, on the wheels in the cache:\n")
        echo(f"{quote(rerun)}\n")
    if name_the_log(checks, rerun):
        echo()


def print_blame(failed: Sequence[Check], of_set: str = "") -> None:
    """Which checks failed, and whose fault that is."""
    for blame in _AT_FAULT:
        group = [check for check in failed if check.blame == blame]
        whose = _AT_FAULT[blame]
        if blame == "machine" and any(check.kind == "environment" for check in group):
            whose = "This environment is at fault, not the wheels."
        if group:
            place = f" of {of_set}" if of_set else ""
            say(f"{_names(group)}{place}. {whose}", label="failed:")


def name_the_log(checks: Sequence[Check], rerun: Sequence[str] = (), *, err: bool = False) -> bool:
    """Write a log of the failures, if it would say more than the screen. Returns whether it did."""
    failed = _with_status("failed", checks)
    is_cut = len(failed) > _MOST_CAUSES or any(shorten(c.detail) != c.detail for c in failed)
    if not (is_cut or _outputs_of(failed) or rerun):
        return False
    parts = [f"{check.name} failed: {check.detail}" for check in failed]
    parts += _outputs_of(failed)
    if rerun:
        parts.append(f"To run the checks again: {quote(rerun)}")
    log = keep_log("\n\n".join(parts))
    if log:
        say(f"The full output is in {log}", err=err)
    return log is not None


def _outputs_of(failed: Sequence[Check]) -> list[str]:
    return list(dict.fromkeys(check.output for check in failed if check.output))


def _causes_of(group: Sequence[Check], *, verbose: bool) -> list[str]:
    by_detail: dict[str, list[Check]] = {}
    for check in group:
        by_detail.setdefault(check.detail, []).append(check)
    causes = []
    for detail, checks in by_detail.items():
        text = detail if verbose else shorten(detail)
        causes.append(f"{_names(checks)}: {text}" if len(by_detail) > 1 else text)
    if verbose or len(causes) <= _MOST_CAUSES:
        return causes
    return [*causes[:_MOST_CAUSES], f"And {len(causes) - _MOST_CAUSES} more."]


def _way_out(check: Check, build: Report | None) -> str | None:
    """For a failure that has no remedy of its own."""
    if check.blame == "wheels" and build and build.skipped_patches:
        names = some(patch.name for patch in build.skipped_patches)
        return f"A patch that was skipped may fix this ({names}). Try it without --skip-patch."
    if check.blame != "test" or check.kind != "user":
        return None
    if check.script:
        return f"Fix the script, or leave out --check {quote([check.script])}"
    return "Give --with a version that fits this release, or leave the package out."


def _lines_of(checks: Sequence[Check], deciding: Sequence[str], bugs: Sequence[Line]) -> list[Line]:
    audit = [check for check in checks if check.kind == "audit"]
    kernels = [check for check in checks if check.name in deciding]
    lines = []
    if audit:
        lines += _audit_lines(audit)
    if kernels:
        label = "Kernels" if tuple(deciding) == KERNELS else "Checks"
        lines.append((label, _describe_kernels(kernels)))
    lines += bugs
    packages, others = [], []
    for check in _with_status("passed", checks):
        if check.kind == "package":
            packages.append(check)
        elif check.was_asked_for:
            lines.append(("Passed", _describe_pass(check)))
        elif check.kind not in ("audit", "install", "environment") and check.name not in deciding:
            others.append(check)
    if packages:
        lines += _package_lines(packages)
    is_all_hardware = all(check.evidence is Evidence.HARDWARE for check in others)
    if others and not (kernels and is_all_hardware):
        lines.append(("Others", _count_by_evidence(others)))
    return lines + limits_of(checks)


def _audit_lines(audit: Sequence[Check]) -> list[Line]:
    passed = _with_status("passed", audit)
    counts = Counter(_RESULTS[check.status] for check in audit)
    first, *others = [result for result in _RESULTS.values() if counts[result]]
    parts = [f"{counted(counts[first], 'check')} {first}"]
    parts += [f"{counts[result]} {result}" for result in others]
    lines = [("Audit", f"{', '.join(parts)}.")]
    for check in passed:
        remarks = remarks_in(check)
        if remarks:
            lines.append(("", remarks))
    return lines


def _package_lines(passed: Sequence[Check]) -> list[Line]:
    """A package passes even if one of its optional modules is broken. Its detail then says so."""
    names = some((check.name.removeprefix("package:") for check in passed), 8)
    partly = [check.detail for check in passed if "does not import" in check.detail]
    return [("Imports", f"{names} passed."), *(("", detail) for detail in partly)]


def _describe_kernels(kernels: Sequence[Check]) -> str:
    by_result: dict[str, list[Check]] = {}
    for check in kernels:
        if check.status == "passed" and check.evidence:
            result = _SEEN[check.evidence]
        else:
            result = _RESULTS[check.status]
        by_result.setdefault(result, []).append(check)
    sentences = []
    for result, checks in by_result.items():
        sentences.append(f"{_names(checks)} {result}{_emulator_of(checks)}")
    return "; ".join(sentences) + "."


def _emulator_of(checks: Sequence[Check]) -> str:
    """A runner puts the name of its emulator before the detail of each check."""
    if any(check.evidence is not Evidence.EMULATED for check in checks):
        return ""
    name, colon, _ = checks[0].detail.partition(": ")
    is_shared = colon and all(check.detail.startswith(name + colon) for check in checks)
    return f" ({name})" if is_shared else ""


def _describe_pass(check: Check) -> str:
    evidence = "" if check.evidence is Evidence.HARDWARE else f" (evidence `{check.evidence}`)"
    return f"{check.name}{evidence}: {shorten(check.detail)}"


def _count_by_evidence(passed: Sequence[Check]) -> str:
    counts = Counter(check.evidence for check in passed)
    levels = sorted(counts, key=strength, reverse=True)
    total = f"{counted(len(passed), 'check')} passed"
    if len(levels) == 1:
        return f"{total}, with the evidence `{levels[0]}`."
    return f"{total}: {', '.join(f'{counts[level]} {level}' for level in levels)}."


def bug_line(report: Report) -> list[Line]:
    if not (report.known_bugs and report.bug_counts):
        return []
    return [("Bugs", report.known_bugs.describe(count_tested(report.checks)))]


def limits_of(checks: Sequence[Check]) -> list[Line]:
    """What a pass must not hide: the stand-ins, and the checks that were not run."""
    by_original: dict[str, list[Check]] = {}
    for check in _with_status("passed", checks):
        is_ours = check.kind != "user"  # The detail of a user's test is what it printed.
        if is_ours and "stand-in" in check.name + check.detail:
            originals = ", ".join(_STAND_IN.findall(check.detail))
            by_original.setdefault(originals, []).append(check)
    lines = []
    for originals, group in by_original.items():
        what = f"a stand-in for {originals}" if originals else "a stand-in"
        lines.append(("Stand-in", f"{_names(group)} used {what}."))
    not_run = _with_status("not-run", checks)
    by_reason: dict[str, list[Check]] = {}
    for check in not_run:
        by_reason.setdefault(check.detail, []).append(check)
    for reason, group in by_reason.items():
        lines.append(("Not run", f"{_names(group)}: {shorten(reason)}"))
    return lines + [("", remedy) for remedy in _remedies_of(not_run)]


def _names(checks: Sequence[Check]) -> str:
    """A long list is cut, but never before a check that the user asked for."""
    asked = [check.name for check in checks if check.was_asked_for]
    names = [*asked, *(check.name for check in checks if not check.was_asked_for)]
    most = max(len(asked), 3)
    if len(names) > most + 1:
        return some(names, most)
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _with_status(status: str, checks: Iterable[Check]) -> list[Check]:
    return [check for check in checks if check.status == status]


def _remedies_of(checks: Iterable[Check]) -> list[str]:
    return list(dict.fromkeys(check.remedy for check in checks if check.remedy))
