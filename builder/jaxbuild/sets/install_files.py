"""The files in a set's folder that install it with pip or uv, and the line that does."""

from pathlib import Path

import tomlkit

from jaxbuild.catalog.platforms import Platform
from jaxbuild.sets.caveats import origins
from jaxbuild.sets.report import Dependency, Report, WheelRecord
from jaxbuild.support.host import Python
from jaxbuild.support.processes import quote

HEADER = "# Written by jaxbuild."
PYLOCK = "pylock.toml"
INSTALL_FILES = ("requirements.txt", "constraints.txt", PYLOCK, "uv-project.toml")


def requirements(report: Report) -> list[str]:
    """Every wheel by its full version, with the extra that brings the vendor's libraries."""
    project, *others = report.wheels
    extra = f"[{report.extra}]" if report.extra else ""
    return [
        f"{project.name}{extra}=={project.version}",
        *(f"{w.name}=={w.version}" for w in others),
    ]


def default_folder(report: Report) -> Path:
    return Path("dist", f"{report.platform}-{report.jax}-{Python.parse(report.python).abi}")


def install_line(report: Report, folder: Path) -> str:
    return quote(["pip", "install", "--find-links", folder, *requirements(report)])


def install_files(report: Report) -> dict[str, str | None]:
    """The text of each file, by its name. None for one that this set cannot have."""
    return {
        # pip and uv both take a relative --find-links from the file's own folder.
        "requirements.txt": _lines(
            f"{HEADER} Use: pip install -r THIS_FILE",
            *(f"# {' '.join(text.split())}" for text in origins(report.wheels)),
            "--find-links .",
            *requirements(report),
        ),
        "constraints.txt": _lines(
            f"{HEADER} Later installs keep these wheels with: pip install -c THIS_FILE flax",
            *(f"{wheel.name}=={wheel.version}" for wheel in report.wheels),
        ),
        PYLOCK: pylock(report),
        "uv-project.toml": _uv_project(report),
    }


def pylock(report: Report) -> str | None:
    """PEP 751's file. None unless the URL of every dependency is known."""
    if report.dependencies is None or not all(other.url for other in report.dependencies):
        return None
    platform, python = Platform.parse(report.platform), Python.parse(report.python)
    machine = platform.machine.upper() if platform.os == "win" else platform.machine
    packages = [_package(wheel, path=wheel.file) for wheel in report.wheels]
    packages += [_package(other, url=other.url) for other in report.dependencies]
    lock = {
        "lock-version": "1.0",
        "environments": [
            f"sys_platform == '{platform.sys_platform}' and platform_machine == '{machine}'"
        ],
        "requires-python": f"=={python.number}.*",
        "created-by": "jaxbuild",
        "packages": sorted(packages, key=lambda package: str(package["name"])),
    }
    header = [f"{HEADER} Use: uv pip install -r THIS_FILE"]
    if untested := [other.name for other in report.dependencies if not other.tested]:
        header.append(f"# The build's checks did not run with: {', '.join(untested)}")
    return _lines(*header) + tomlkit.dumps(lock)


def _package(record: WheelRecord | Dependency, **place: object) -> dict[str, object]:
    wheel = {"name": record.file, **place, "hashes": {"sha256": record.sha256}}
    return {"name": record.name, "version": record.version, "wheels": [wheel]}


def _uv_project(report: Report) -> str:
    """uv goes back to the index's wheels at its next lock, unless each has a source."""
    folder = default_folder(report).as_posix()
    return _lines(
        f"{HEADER} Merge this into the pyproject.toml of a uv project.",
        "# If the set is not in this folder of the project, change the paths.",
        "[project]",
        f"dependencies = {tomlkit.item(requirements(report)).as_string()}",
        "",
        "[tool.uv.sources]",
        *(f'"{w.name}" = {{ path = "{folder}/{w.file}" }}' for w in report.wheels),
    )


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
