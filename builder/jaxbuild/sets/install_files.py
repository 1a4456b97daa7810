"""The files in a set's folder that install it with pip or uv, and the line that does."""

from contextlib import suppress
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxbuild.catalog.platforms import Platform
from jaxbuild.errors import BadInput
from jaxbuild.sets.caveats import origins
from jaxbuild.sets.report import Dependency, Report, WheelRecord
from jaxbuild.support.host import Python
from jaxbuild.support.parsing import parse_toml
from jaxbuild.support.processes import quote
from jaxbuild.support.text import read_text

HEADER = "# Written by jaxbuild."
PYLOCK = "pylock.toml"
CONSTRAINTS = "constraints.txt"
INSTALL_FILES = ("requirements.txt", CONSTRAINTS, PYLOCK, "uv-project.toml")


def requirements(report: Report) -> list[str]:
    """Every wheel by its full version, with the extra that brings the vendor's libraries."""
    project, *others = report.wheels
    extra = f"[{report.extra}]" if report.extra else ""
    return [
        f"{project.name}{extra}=={project.version}",
        *(f"{w.name}=={w.version}" for w in others),
    ]


def _with_packages(report: Report) -> list[str]:
    """The set's requirements, and those of --with at the versions that were tested."""
    versions = {other.name: other.version for other in report.dependencies or ()}
    lines = requirements(report)
    for text in report.packages:
        # By its name alone, a package that came from a URL could be a stranger's.
        if _has_url(text):
            continue
        wanted = Requirement(text)
        if version := versions.get(canonicalize_name(wanted.name)):
            extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
            lines.append(f"{wanted.name}{extras}=={version}")
    return lines


def _has_url(requirement: str) -> bool:
    return "@" in requirement.partition(";")[0]


def _constraints(report: Report) -> list[str]:
    return [f"{other.name}=={other.version}" for other in report.dependencies or ()]


def default_folder(report: Report) -> Path:
    return Path("dist", f"{report.platform}-{report.jax}-{Python.parse(report.python).abi}")


def install_line(report: Report, folder: Path) -> str:
    options = ["--find-links", str(folder)]
    if report.dependencies:
        options += ["--constraint", str(folder / CONSTRAINTS)]
    return quote(["pip", "install", *options, *_with_packages(report)])


def install_notes(report: Report) -> list[str]:
    """What the install line and requirements.txt leave out."""
    names = [text.partition("@")[0].strip() for text in report.packages if _has_url(text)]
    return [f"{name} comes from a URL, so only a {PYLOCK} installs it." for name in names]


def install_files(report: Report) -> dict[str, str | None]:
    """The text of each file, by its name. None for one that this set cannot have."""
    notes = [*origins(report.wheels), *install_notes(report)]
    return {
        # pip and uv both take a relative --find-links from the file's own folder.
        "requirements.txt": _lines(
            f"{HEADER} Use: pip install -r THIS_FILE",
            *(f"# {' '.join(text.split())}" for text in notes),
            "--find-links .",
            *([f"--constraint {CONSTRAINTS}"] if report.dependencies else []),
            *_with_packages(report),
        ),
        CONSTRAINTS: _lines(
            f"{HEADER} Later installs keep these versions with: pip install -c THIS_FILE flax",
            *(f"{wheel.name}=={wheel.version}" for wheel in report.wheels),
            *_constraints(report),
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
    lock: dict[str, object] = {
        "lock-version": "1.0",
        "environments": [
            f"sys_platform == '{platform.sys_platform}' and platform_machine == '{machine}'"
        ],
        "requires-python": f"=={python.number}.*",
        "created-by": "jaxbuild",
        "packages": sorted(packages, key=lambda package: str(package["name"])),
    }
    if private := _private_inputs(report):
        lock["tool"] = {"jaxbuild": {"schema": 1, "urls": private}}
    header = [f"{HEADER} Use: uv pip install -r THIS_FILE"]
    if untested := [other.name for other in report.dependencies if not other.tested]:
        header.append(f"# The build's checks did not run with: {', '.join(untested)}")
    return _lines(*header) + tomlkit.dumps(lock)


def _package(record: WheelRecord | Dependency, **place: object) -> dict[str, object]:
    file = {"name": record.file, **place, "hashes": {"sha256": record.sha256}}
    source = {"wheels": [file]} if record.file.endswith(".whl") else {"sdist": file}
    return {"name": record.name, "version": record.version, **source}


def _private_inputs(report: Report) -> dict[str, str]:
    """The URLs of the unchanged wheels, which `index add --link` publishes."""
    inputs = [file for wheel in report.wheels if wheel.route == "pin" for file in wheel.inputs]
    return {file.file: file.url for file in inputs if file.url and not file.public}


def urls_in(folder: Path) -> dict[str, str]:
    """The URL of each file that the set's pylock.toml names. No other file has the private ones."""
    urls: dict[str, str] = {}
    with suppress(BadInput, ValueError, LookupError, TypeError):
        lock = parse_toml(read_text(folder / PYLOCK))
        for package in lock["packages"]:
            file = package.get("sdist") or package["wheels"][0]
            if "url" in file:
                urls[file["name"]] = str(file["url"])
        urls |= lock["tool"]["jaxbuild"]["urls"]
    return urls


def _uv_project(report: Report) -> str:
    """uv goes back to the index's wheels at its next lock, unless each has a source."""
    folder = default_folder(report).as_posix()
    return _lines(
        f"{HEADER} Merge this into the pyproject.toml of a uv project.",
        "# If the set is not in this folder of the project, change the paths.",
        "[project]",
        f"dependencies = {tomlkit.item(_with_packages(report)).as_string()}",
        "",
        "[tool.uv]",
        f"constraint-dependencies = {tomlkit.item(_constraints(report)).as_string()}",
        "",
        "[tool.uv.sources]",
        *(f'"{w.name}" = {{ path = "{folder}/{w.file}" }}' for w in report.wheels),
    )


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
