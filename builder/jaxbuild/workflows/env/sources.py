"""Wheels for what has none: old sdists, git repositories, and the user's own folders."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Self
from urllib.parse import parse_qs, unquote, urlsplit, urlunsplit

import requests

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.privacy import hide_private
from jaxbuild.support.errors import DownloadFailed, MachineLacks
from jaxbuild.support.files import CACHE_LAYOUT, key_of, sha256_of
from jaxbuild.support.wording import quote
from jaxbuild.tools import processes
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import NotInstallable
from jaxbuild.tools.wheels.wheel import Row, Wheel, format_record
from jaxbuild.workflows.env.needs import Change, Needs, Source, mended, parsed

_LARGEST_FILE = 100_000_000
_NEVER_COPIED = (".git", "__pycache__", "node_modules", ".tox", CACHE_LAYOUT)
_REQUIREMENT = re.compile(rb"^Requires-Dist: (.*?)\r?\n", re.MULTILINE)


class Unbuildable(NotInstallable):
    """Its build fails with all the tools that could suit it."""

    @classmethod
    def of(cls, name: str, failure: NotInstallable) -> Self:
        cause = re.sub(r"^.*\(exit (status|code): \d+\)", "its build fails.", failure.message)
        remedy = f"To go on without it, add `{quote(['--without', name])}`."
        return cls(f"{name} cannot be installed: {cause}", remedy, output=failure.output)


def git(*arguments: str | Path, cwd: Path) -> processes.Finished:
    """It asks for no password, and writes nothing in a repository that it only reads."""
    env = processes.without_variables(os.environ, ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"])
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    return processes.run(["git", *arguments], cwd=cwd, env=env)


def last_commit_day(folder: Path) -> date | None:
    """Of the last commit that changed something in the folder."""
    if not shutil.which("git"):
        return None
    finished = git("log", "-1", "--no-show-signature", "--format=%ct", "--", ".", cwd=folder)
    seconds = finished.tail.strip().rpartition("\n")[2]
    if not (finished.ok and seconds.isdigit()):
        return None
    return datetime.fromtimestamp(int(seconds), UTC).date()


def wheel_of_file(
    file: Artifact, python: Path, days: Sequence[date | None], out: Path, context: Context
) -> tuple[Path, list[Change]]:
    """A wheel in `out` that today's installers accept, from an sdist or a published wheel."""
    changes: list[Change] = []
    if file.is_wheel:
        wheel = context.fetcher.fetch(file)
    else:
        wheel = _built_once(context.fetcher.with_hash(file)[0], python, days, context)
    return _with_valid_requirements(wheel, out, changes), changes


def _built_once(
    sdist: Artifact, python: Path, days: Sequence[date | None], context: Context
) -> Path:
    key = key_of(sdist.sha256, str(python.resolve()), list(map(str, days)))
    stored = context.cache.recall("sdists", key)
    wheel = stored and context.cache.find(*stored)
    if wheel:
        return Path(wheel)
    built = _build(sdist, sdist.project, python, days, context)
    context.cache.remember("sdists", key, [built.sha256, built.file])
    return context.fetcher.fetch(built)


def _build(
    source: Artifact | Path, name: str, python: Path, days: Sequence[date | None], context: Context
) -> Artifact:
    """With the build tools of each day in turn."""
    for day in dict.fromkeys(days):
        try:
            return context.installer.wheel_from(source, python, day)
        except NotInstallable as error:
            failure = error
    raise Unbuildable.of(name, failure) from failure


def wheel_of_source(
    source: Source, needs: Needs, python: Path, day: date | None, out: Path, context: Context
) -> Path:
    """A folder is built in a copy, since build tools leave their files where they run."""
    name, place, days = source.name, source.place, [day]
    with context.cache.scratch() as scratch:
        if isinstance(place, Path) and place.is_dir():
            found = _copy_project(place, scratch / name)
        elif isinstance(place, str) and place.startswith("git+"):
            found = _clone(name, place, day, scratch / name, needs.changes, context)
            days.append(last_commit_day(found))
        else:
            found = _download(source, needs, scratch, context)
        if found.suffix != ".whl" or found.is_dir():
            found = context.fetcher.fetch(_build(found, name, python, days, context))
        wheel = _with_valid_requirements(found, out, needs.changes)
    is_to_edit = source.editable and isinstance(place, Path) and place.is_dir()
    if is_to_edit and not _make_editable(wheel, Path(place)):
        name = Artifact(wheel.name, None).project
        reason = "its build makes files that its folder lacks, so run this again after an edit"
        needs.changes.append(Change(name, f"The editable {name}", "a copy", reason))
    return wheel


def _download(source: Source, needs: Needs, folder: Path, context: Context) -> Path:
    """It is not left to uv, whose cache would keep a token that is in the URL."""
    place, hashes = source.place, needs.hashes.get(source.name)
    if isinstance(place, Path):
        file = place
    else:
        url, _, fragment = place.partition("#")
        hashes = hashes or set(parse_qs(fragment).get("sha256", ()))
        file = folder / re.sub(r"[^\w.+!-]", "_", unquote(urlsplit(url).path).rpartition("/")[2])
        if not file.name.endswith((".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")):
            file = folder / f"{source.name}.{'zip' if 'zip' in url else 'tar.gz'}"

        def save(response: requests.Response) -> None:
            with file.open("wb") as stream:
                stream.writelines(response.iter_content(1 << 20))

        try:
            with context.progress.task(f"Downloading {source.name}"):
                context.fetcher.http.get(url, save)
        except DownloadFailed as error:
            remedy = f"{error.remedy} To go on without it, add `--without {source.name}`."
            raise DownloadFailed(f"{source.name}: {error.message}", remedy) from error
    if hashes and sha256_of(file) not in hashes:
        raise DownloadFailed(
            f"The file of {source.name} does not have the hash that the project gives.",
            "Find out why it has changed, from whoever publishes it.",
        )
    return file


def _copy_project(folder: Path, copy: Path) -> Path:
    """Some build tools ask git for the version and the files, so the copy is a repository too."""
    copy.mkdir()
    is_repository = (folder / ".git").exists() and shutil.which("git")
    if is_repository and git("clone", "-q", "--shared", "-n", folder, copy, cwd=copy).ok:
        git("reset", "-q", cwd=copy)
    for path in _files_of(folder):
        target = copy / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            target.symlink_to(path.resolve(), target_is_directory=True)
        else:
            shutil.copy(path, target)
    return copy


def _files_of(folder: Path) -> Iterator[Path]:
    """And its links to folders. It passes over environments, earlier builds and large data."""
    ignored = _ignored_folders(folder)
    for parent, folders, files in os.walk(folder):
        for name in list(folders):
            path = Path(parent, name)
            is_made = any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110
            is_old_build = name == "build" and (path / "lib").is_dir()
            if name in _NEVER_COPIED or path in ignored or is_made or is_old_build:
                folders.remove(name)
            elif path.is_symlink():
                yield path
        for name in files:
            path = Path(parent, name)
            if name != ".git" and path.is_file() and path.stat().st_size <= _LARGEST_FILE:
                yield path


def _ignored_folders(folder: Path) -> set[Path]:
    if not shutil.which("git"):
        return set()
    options = ["--others", "--ignored", "--exclude-standard", "--directory"]
    lines = git("ls-files", *options, cwd=folder).tail.splitlines()
    return {folder / line for line in lines if line.endswith("/")}


def _clone(
    name: str, url: str, day: date | None, copy: Path, changes: list[Change], context: Context
) -> Path:
    """Returns the project's folder in the clone. A branch is taken as it was on `day`."""
    if not shutil.which("git"):
        raise MachineLacks(
            f"{name} comes from a git repository, and git is not installed.",
            f"Install git, or add `--without {name}`.",
        )
    parts = urlsplit(url.removeprefix("git+"))
    path, _, wanted = parts.path.partition("@")
    address = context.settings.mirrored(urlunsplit((*parts[:2], path, parts.query, "")))
    if parts.scheme == "file":
        address = f"file://{parts.netloc}{path}"
    elif context.settings.offline:
        raise DownloadFailed(f"{name} comes from a git repository.", "Leave out --offline.")

    def run(*arguments: str | Path) -> str:
        finished = git(*arguments, cwd=copy)
        if not finished.ok:
            raise DownloadFailed(
                f"Cannot get {name} from its repository: {finished.last_words}",
                f"Check the URL and your access to it, or add `--without {name}`.",
            )
        return finished.tail.strip()

    copy.mkdir()
    with context.progress.task(f"Cloning {name}"):
        run("clone", "-q", "--", address, ".")
        commit = unquote(wanted) or "HEAD"
        if commit.startswith("refs/"):
            run("fetch", "-q", "origin", f"{commit}:{commit}")
        branch = f"refs/remotes/origin/{commit}"
        if git("rev-parse", "-q", "--verify", branch, cwd=copy).ok:
            commit = run("rev-parse", branch)
            before = [f"--before={day}T23:59:59Z"] if day else []
            then = run("rev-list", "-1", "--first-parent", *before, commit)
            if then and then != commit:
                asked, reason = f"The newest commit of {name}", f"it was the newest on {day}"
                changes.append(Change(name, asked, then[:12], reason))
                commit = then
        commit = run("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
        run("checkout", "-q", "--detach", commit)
        run("submodule", "-q", "update", "--init", "--recursive")
    return copy / parse_qs(parts.fragment).get("subdirectory", [""])[0]


def _with_valid_requirements(wheel: Path, out: Path, changes: list[Change]) -> Path:
    """Old tools wrote requirements such as `opencv-python>=3.`, which are now refused."""
    with Wheel(wheel) as opened:
        name, metadata, path = opened.name, opened.metadata, f"{opened.dist_info}/METADATA"

    def mend(found: re.Match[bytes]) -> bytes:
        line = found[1].decode(errors="replace")
        if parsed(line):
            return found[0]
        wanted, semicolon, marker = line.partition(";")
        valid = mended(wanted)
        if not parsed(valid):
            valid = re.split(r"[\s(<>=!~]", wanted)[0]
        if "extra" not in marker:
            asked = f"{hide_private(wanted.strip())} (for {name})"
            changes.append(Change(name, asked, valid.strip(), "it is not a valid requirement"))
        return f"Requires-Dist: {valid}{semicolon}{marker}\n".encode()

    copy = Path(shutil.copyfile(wheel, out / wheel.name))
    valid_metadata = _REQUIREMENT.sub(mend, metadata)
    if valid_metadata != metadata:
        _rewrite(copy, {path: valid_metadata})
    return copy


def _make_editable(wheel: Path, folder: Path) -> bool:
    """Put the folder's path in place of the wheel's modules, if the folder has those very files."""
    with Wheel(wheel) as opened:
        names = [name for name in opened.paths() if not re.match(r"[^/]+\.(dist-info|data)/", name)]
        modules = {name: opened.read(name) for name in names}
        project, dist_info = opened.name, opened.dist_info
    outermost = {name.partition("/")[0].removesuffix(".py") for name in modules}
    origin = {"url": folder.as_uri(), "dir_info": {"editable": True}}
    for root in (folder, folder / "src"):
        files = {root / name: data for name, data in modules.items()}
        if all(file.is_file() and file.read_bytes() == data for file, data in files.items()):
            added = {
                f"__editable__.{project}.pth": os.fsencode(f"{root}\n"),
                f"{dist_info}/top_level.txt": "\n".join(sorted(outermost)).encode(),
                f"{dist_info}/direct_url.json": json.dumps(origin).encode(),
            }
            _rewrite(wheel, {**dict.fromkeys(modules), **added})
            return True
    return False


def _rewrite(wheel: Path, changed: Mapping[str, bytes | None]) -> None:
    """None deletes a member."""
    with Wheel(wheel) as opened:
        record = f"{opened.dist_info}/RECORD"
    with zipfile.ZipFile(wheel) as old:
        infos = {info.filename: info for info in old.infolist() if not info.is_dir()}
        members = {name: old.read(name) for name in infos if not name.startswith(record)}
    kept = {name: data for name, data in {**members, **changed}.items() if data is not None}
    kept[record] = format_record({name: Row.of(data) for name, data in kept.items()}, record)
    with zipfile.ZipFile(wheel, "w") as new:
        for name, data in kept.items():
            new.writestr(infos.get(name, name), data, zipfile.ZIP_DEFLATED)
