"""Joining a new run's checks to those in a set's report."""

from collections.abc import Sequence

from jaxbuild.sets.report import Check, Evidence, Report


def joined(report: Report, new: Sequence[Check]) -> Report:
    """For each name, the check with the stronger evidence; of two equals, the new one.

    A new failure gives way only to what was seen on the hardware. An old check counts only if
    it was made on these very wheels. A failure that its own kind of host no longer reports is
    dropped, or one chance crash would mark the set for ever.
    """
    hashes = {wheel.file: wheel.sha256 for wheel in report.wheels}
    hosts = {check.host for check in new if check.status != "not-run"}
    latest = {check.name: check for check in new}
    checks = {
        check.name: check
        for check in report.checks
        if check.wheels == hashes
        and not (check.status == "failed" and check.name not in latest and check.host in hosts)
    }
    for name, check in latest.items():
        if name not in checks or _outweighs(check, checks[name]):
            checks[name] = check
    return report.with_checks(checks.values())


def _outweighs(new: Check, old: Check) -> bool:
    if new.status == "failed" and old.evidence is not Evidence.HARDWARE:
        return True
    return _strength(new) >= _strength(old)


def _strength(check: Check) -> int:
    return check.evidence.strength if check.evidence else -1
