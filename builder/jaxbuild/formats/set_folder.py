"""A set's folder: its wheels, report.json, and the files that install it."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.privacy import without_private_files
from jaxbuild.formats.report import Dependency, Report, WheelRecord, origins
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import (
    have_same_bytes,
    remove_leftovers,
    replacing,
    sha256_of,
    temporary_folder,
    write_text,
)
from jaxbuild.support.host import Python
from jaxbuild.support.paths import try_writing
from jaxbuild.support.text import parse_toml, read_text
from jaxbuild.support.wording import quote

REPORT = "report.json"
FAILED_REPORT = "failed-report.json"
# While a set is being replaced, this lists the wheels that a kill could leave in no report.
_JOURNAL = ".jaxbuild-writing.json"

HEADER = "# Written by jaxbuild."
PYLOCK = "pylock.toml"
CONSTRAINTS = "constraints.txt"
INSTALL_FILES = ("requirements.txt", CONSTRAINTS, PYLOCK, "uv-project.toml")


def read_set(folder: Path) -> tuple[Report, list[Path]]:
    """A set's report and wheels, each checked against its hash."""
    if not (folder / REPORT).is_file():
        held = f"only a {FAILED_REPORT}" if (folder / FAILED_REPORT).is_file() else f"no {REPORT}"
        raise BadInput(
            f"{folder} holds {held}.",
            "Name a folder in which `jaxbuild wheel` has written a set.",
        )
    report = Report.read(folder / REPORT)
    wrong = [wheel.file for wheel in report.wheels if not _holds(folder / wheel.file, wheel.sha256)]
    if wrong:
        raise BadInput(
            f"In {folder}, these are missing or differ from {REPORT}: {', '.join(wrong)}.",
            "Copy the whole folder again, or build the set again.",
        )
    return report, [folder / wheel.file for wheel in report.wheels]


def holds_set(folder: Path, wheels: Mapping[str, str]) -> bool:
    """Whether the folder's report is for the wheels that have these names and hashes."""
    return _is_ours(folder / REPORT) and Report.parse(folder / REPORT).hashes == wheels


def is_complete(folder: Path, report: Report) -> bool:
    """Whether the set has its dependencies on record, and every file as it was written."""
    if report.dependencies is None or (folder / _JOURNAL).exists():
        return False
    return all(_holds(folder / name, sha256) for name, sha256 in report.files.items())


def check_writable(folder: Path) -> None:
    for nearest in (folder, *folder.absolute().parents):
        if nearest.exists():
            break
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is a file, not a folder.", "Choose another --out.")
    try:
        if folder.exists():
            try_writing(folder)
        else:  # On Windows, a user may make folders in C:\ but no files.
            with temporary_folder(nearest, ".jaxbuild-") as trial:
                try_writing(trial)
    except OSError as error:
        raise BadInput(
            f"Cannot write in {nearest}: {error.strerror}.", "Choose another --out."
        ) from error


def check_destination(folder: Path, wheel_files: Sequence[str]) -> None:
    """Fail now, not after the build, if a set cannot go here or would replace a user's file."""
    check_writable(folder)
    recorded = {wheel.file for wheel in _written_before(folder)}
    # Even a wheel with the right bytes: once it is in a report, the next set would delete it.
    wheels = [name for name in wheel_files if name not in recorded]
    for name in (*INSTALL_FILES, REPORT, FAILED_REPORT, *wheels):
        if (folder / name).exists() and (name in wheels or not _is_ours(folder / name)):
            raise BadInput(
                f"{folder / name} would be replaced, but jaxbuild did not write it.",
                "Move it, or choose another --out.",
            )


def write_set(folder: Path, report: Report, wheels: Sequence[Path]) -> Report:
    """Replace any earlier set, and return the report as it is stored.

    All is written before anything is renamed, and the report is renamed last.
    """
    texts = install_files(report)
    hashes = {}
    for name, text in texts.items():
        if text:
            hashes[name] = hashlib.sha256(text.encode()).hexdigest()
    report = without_private_files(report).model_copy(update={"files": report.files | hashes})
    check_destination(folder, [wheel.file for wheel in report.wheels])
    remove_leftovers(folder)
    ours = [*_written_before(folder), *report.wheels]
    write_report(folder / _JOURNAL, report.model_copy(update={"wheels": tuple(ours)}))
    with ExitStack() as renames:  # They happen in reverse order.
        renames.enter_context(replacing(folder / REPORT)).write_bytes(_as_text(report).encode())
        for name, text in texts.items():
            if text:
                renames.enter_context(replacing(folder / name)).write_bytes(text.encode())
            else:
                (folder / name).unlink(missing_ok=True)
        for record, wheel in zip(report.wheels, wheels, strict=True):
            # Comparing with a file whose hash is known is several times faster than hashing.
            there = folder / record.file
            if not (there.is_file() and have_same_bytes(wheel, there)):
                shutil.copyfile(wheel, renames.enter_context(replacing(there)))
    current = {record.file for record in report.wheels}
    for record in ours:
        if record.file not in current and _holds(folder / record.file, record.sha256):
            (folder / record.file).unlink()
    (folder / FAILED_REPORT).unlink(missing_ok=True)
    (folder / _JOURNAL).unlink()
    return report


def write_report(path: Path, report: Report) -> None:
    write_text(path, _as_text(report))


def _written_before(folder: Path) -> list[WheelRecord]:
    wheels: list[WheelRecord] = []
    for path in (folder / REPORT, folder / _JOURNAL):
        if _is_ours(path):
            wheels += Report.parse(path).wheels
    return wheels


def _as_text(report: Report) -> str:
    return json.dumps(report.as_json(), indent=2) + "\n"


def _holds(path: Path, sha256: str | None) -> bool:
    return path.is_file() and sha256_of(path) == sha256


def _is_ours(path: Path) -> bool:
    try:
        if path.suffix != ".json":
            return read_text(path).startswith(HEADER)
        Report.parse(path)
    except BadInput:
        return False
    return True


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
        version = versions.get(canonicalize_name(wanted.name))
        if not version:
            continue
        extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
        lines.append(f"{wanted.name}{extras}=={version}")
    return lines


def _has_url(requirement: str) -> bool:
    return "@" in requirement.partition(";")[0]


def _constraints(report: Report) -> list[str]:
    return [f"{other.name}=={other.version}" for other in report.dependencies or ()]


def dependency_versions(report: Report) -> dict[str, str]:
    """Without the packages that came from a URL: by its name alone, one could be a stranger's."""
    from_urls = {canonicalize_name(name) for name in _from_urls(report)}
    others = report.dependencies or ()
    return {other.name: other.version for other in others if other.name not in from_urls}


def _from_urls(report: Report) -> list[str]:
    return [re.split(r"[\s@\[]", text.strip())[0] for text in report.packages if _has_url(text)]


def default_folder(report: Report) -> Path:
    return Path("dist", f"{report.platform}-{report.jax}-{Python.parse(report.python).abi}")


def install_line(report: Report, folder: Path) -> str:
    options = ["--find-links", str(folder)]
    if report.dependencies:
        options += ["--constraint", str(folder / CONSTRAINTS)]
    return quote(["pip", "install", *options, *_with_packages(report)])


def install_notes(report: Report) -> list[str]:
    """What the install line and requirements.txt leave out."""
    names = _from_urls(report)
    return [f"{name} comes from a URL, so only a {PYLOCK} installs it." for name in names]


def install_files(report: Report) -> dict[str, str | None]:
    """The text of each file, by its name. None for one that this set cannot have."""
    return {
        "requirements.txt": _requirements_file(report),
        CONSTRAINTS: _constraints_file(report),
        PYLOCK: pylock(report),
        "uv-project.toml": _uv_project(report),
    }


def _requirements_file(report: Report) -> str:
    lines = [f"{HEADER} Use: pip install -r THIS_FILE"]
    for note in (*origins(report.wheels), *install_notes(report)):
        lines.append(f"# {' '.join(note.split())}")
    # pip and uv both take a relative --find-links from the file's own folder.
    lines.append("--find-links .")
    if report.dependencies:
        lines.append(f"--constraint {CONSTRAINTS}")
    return _lines(*lines, *_with_packages(report))


def _constraints_file(report: Report) -> str:
    header = f"{HEADER} Later installs keep these versions with: pip install -c THIS_FILE flax"
    own = [f"{wheel.name}=={wheel.version}" for wheel in report.wheels]
    return _lines(header, *own, *_constraints(report))


def pylock(report: Report) -> str | None:
    """PEP 751's file. None unless the URL of every dependency is known."""
    if report.dependencies is None or not all(other.url for other in report.dependencies):
        return None
    packages = [_package(wheel, path=wheel.file) for wheel in report.wheels]
    packages += [_package(other, url=other.url) for other in report.dependencies]
    untested = [other.name for other in report.dependencies if not other.tested]
    notes = [f"The build's checks did not run with: {', '.join(untested)}"] if untested else []
    platform, python = Platform.parse(report.platform), Python.parse(report.python)
    return pylock_text(platform, python, packages, notes, _private_inputs(report))


def pylock_text(
    platform: Platform,
    python: Python,
    packages: Sequence[Mapping[str, object]],
    notes: Sequence[str] = (),
    private_urls: Mapping[str, str] | None = None,
) -> str:
    machine = platform.marker_machine
    lock: dict[str, object] = {
        "lock-version": "1.0",
        "environments": [
            f"sys_platform == '{platform.sys_platform}' and platform_machine == '{machine}'"
        ],
        "requires-python": f"=={python.number}.*",
        "created-by": "jaxbuild",
        "packages": sorted(packages, key=lambda package: str(package["name"])),
    }
    if private_urls:
        lock["tool"] = {"jaxbuild": {"schema": 1, "urls": private_urls}}
    header = [f"{HEADER} Use: uv pip install -r THIS_FILE", *(f"# {note}" for note in notes)]
    return _lines(*header) + tomlkit.dumps(lock)


def _package(record: WheelRecord | Dependency, **place: object) -> dict[str, object]:
    file = {"name": record.file, **place, "hashes": {"sha256": record.sha256}}
    source = {"wheels": [file]} if record.file.endswith(".whl") else {"sdist": file}
    return {"name": record.name, "version": record.version, **source}


def _private_inputs(report: Report) -> dict[str, str]:
    """The URLs of the unchanged wheels, which `index add --link` publishes."""
    urls: dict[str, str] = {}
    for wheel in report.wheels:
        if wheel.route == "pin":
            urls |= {file.file: file.url for file in wheel.inputs if file.url and not file.public}
    return urls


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
