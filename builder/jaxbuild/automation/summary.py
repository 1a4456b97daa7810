"""A set's report as a job summary, in GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from jaxbuild.sets.report import Report
from jaxbuild.support.redaction import redact


def summarise(report: Report) -> str:
    verdict = f"passed, {report.evidence}" if report.status == "passed" else "failed"
    wheels = [(w.name, w.version, w.route, ", ".join(w.patches)) for w in report.wheels]
    checks = [(c.name, c.status, c.evidence or "", c.detail) for c in report.checks]
    remedies = dict.fromkeys(check.remedy for check in report.checks if check.remedy)
    parts = [
        f"### {_text(f'{report.platform}, {report.jax}, Python {report.python}: {verdict}')}",
        _table(("Wheel", "Version", "Route", "Patches"), wheels),
        _table(("Check", "Status", "Evidence", "Detail"), checks),
        *map(_text, (*report.notes, *remedies)),
    ]
    return "\n\n".join(filter(None, parts))


def _table(headings: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _text(text: str) -> str:
    """A detail can be any program's output. As entities it is also safe in any console encoding."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$#@]|[^\0-~]", lambda m: f"&#{ord(m[0])};", redact(text))
    return "<br>".join(escaped.splitlines())
