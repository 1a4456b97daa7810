"""What to tell an installer, so that it takes the set's wheels and not stock ones."""

from pathlib import Path

from jaxbuild.sets.report import Report
from jaxbuild.support.processes import quote

HEADER = "# Written by jaxbuild."


def requirements(report: Report) -> list[str]:
    """Every wheel by its full version, with the extra that brings the vendor's libraries."""
    project, *others = report.wheels
    extra = f"[{report.extra}]" if report.extra else ""
    return [
        f"{project.name}{extra}=={project.version}",
        *(f"{w.name}=={w.version}" for w in others),
    ]


def install_line(report: Report, folder: Path) -> str:
    return quote(["pip", "install", "--find-links", folder, *requirements(report)])


def requirements_file(report: Report) -> str:
    # pip and uv both take a relative --find-links from the file's own folder.
    return _lines(
        f"{HEADER} Use: pip install -r THIS_FILE", "--find-links .", *requirements(report)
    )


def constraints_file(report: Report) -> str:
    return _lines(
        f"{HEADER} Later installs keep these wheels with: pip install -c THIS_FILE flax",
        *(f"{wheel.name}=={wheel.version}" for wheel in report.wheels),
    )


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
