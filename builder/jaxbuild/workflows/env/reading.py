"""Finding a project's files, and reading pyproject.toml, environment.yml and its locks."""

import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.catalog.documents import read_any_toml
from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.privacy import hide_private
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import with_home
from jaxbuild.support.text import read_text
from jaxbuild.support.wording import some
from jaxbuild.tools.download.indexes import Indexes
from jaxbuild.workflows.env.needs import Change, Needs, Source, parsed

_LISTS = ("requirements.txt", "environment.yml", "environment.yaml", "requirements.in")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_FILE_ENDINGS = (".txt", ".in", ".toml", ".py", ".cfg", ".yml", ".yaml")
_WRONG_SHAPE = (TypeError, AttributeError, KeyError, ValueError)


def read_project(text: str, needs: Needs, indexes: Indexes) -> None:
    """Add what `text` stands for: a folder, one of its files, or a requirement."""
    name, extras = text, ""
    if text.endswith("]") and not with_home(text).exists():
        name, _, extras = text.removesuffix("]").rpartition("[")
    path = with_home(name).absolute()
    if name and path.exists():
        needs.folder = (path if path.is_dir() else path.parent).resolve()
        marks = (".git", *_BUILD_FILES)
        if path.is_dir() or any((path.parent / mark).exists() for mark in marks):
            needs.code.append(needs.folder)
        _read_path(path, needs, extras.replace(",", " ").split(), indexes)
        return
    wanted = parsed(text)
    if not wanted or wanted.url or text.endswith(_FILE_ENDINGS):
        raise BadInput(
            f"'{hide_private(text)}' is not a folder, a file or a release on the index.",
            "Check the path, or write a requirement such as dreamerv3==1.5.0. Clone a repository "
            "first.",
        )
    needs.release = wanted
    needs.add(text, Path.cwd())


def _read_path(path: Path, needs: Needs, extras: list[str], indexes: Indexes) -> None:
    folder = path if path.is_dir() else path.parent
    listing = None if path.name in _BUILD_FILES else path
    if path.is_dir():
        listing = next((path / name for name in _LISTS if (path / name).is_file()), None)
    if listing and listing.suffix in (".yml", ".yaml"):
        _read_conda_file(listing, needs, indexes)
    elif listing and listing.suffix in (".txt", ".in", ".pip", ""):
        needs.read(listing)
    elif listing:
        raise BadInput(
            f"{listing} is not a kind of file that lists requirements.",
            "Name the project's folder, or its requirements.txt, pyproject.toml, setup.py or "
            "environment.yml.",
        )
    if listing != path:
        _read_package(folder.resolve(), needs, extras)
    if not needs.files:
        raise BadInput(
            f"{folder} has no requirements.txt, pyproject.toml, setup.py or environment.yml that "
            "lists packages.",
            "Name the folder or the file that does, or a requirement such as dreamerv3==1.5.0.",
        )
    if (folder / ".python-version").is_file():
        _limit_python(needs, read_text(folder / ".python-version").partition("\n")[0])


def _read_package(folder: Path, needs: Needs, extras: list[str]) -> None:
    path = folder / "pyproject.toml"
    table = read_any_toml(path) if path.is_file() else {}
    try:
        is_package = _read_pyproject(table, folder, needs, extras)
    except (*_WRONG_SHAPE, RuntimeError) as error:
        raise BadInput(
            f"The dependencies in {path} cannot be read: {hide_private(str(error))}",
            "Fix them, or name the project's requirements.txt.",
        ) from error
    if is_package is not None:
        needs.files.append(path)
    if (folder / "setup.py").is_file():
        needs.files.append(folder / "setup.py")
        is_package = True
    if is_package:
        needs.sources = [
            source for source in needs.sources if source.place != folder or source.extras
        ]
        asked = f"[{','.join(extras)}]" if extras else ""
        needs.sources.append(Source(canonicalize_name(folder.name), folder, asked, editable=True))
    for lock in (folder / "poetry.lock", folder / "uv.lock"):
        if lock.is_file():
            _read_lock(lock, needs)


def _read_lock(path: Path, needs: Needs) -> None:
    """Its versions are kept where they can be. It may be out of date, so they are no pins."""
    for package in read_any_toml(path).get("package", ()):
        is_package = isinstance(package, dict)
        pin = is_package and parsed(f"{package.get('name')}=={package.get('version')}")
        if not pin:
            continue
        name, version = canonicalize_name(pin.name), Version(package["version"])
        needs.preferred[name] = str(version)
        asked = [pin for pin in needs.pins if pin.name == name]
        if name == needs.managed[0] and all(each.allows(version) for each in asked):
            needs.add(str(pin), path.parent)


def _read_pyproject(
    table: Mapping[str, Any], folder: Path, needs: Needs, extras: list[str]
) -> bool | None:
    """Whether the project is to be installed itself. None if the file does not describe one."""
    project, tools = table.get("project", {}), table.get("tool", {})
    poetry, uv = tools.get("poetry", {}), tools.get("uv", {})
    lines = _list_of(project.get("dependencies"))
    for extra in extras:
        lines += _list_of(project.get("optional-dependencies", {}).get(extra))
    sources = {str(canonicalize_name(name)): place for name, place in uv.get("sources", {}).items()}
    indexes = [
        index for index in (*poetry.get("source", ()), *uv.get("index", ())) if "url" in index
    ]
    urls = {index.get("name"): index["url"] for index in indexes}
    for line in lines:
        _add_with_source(line, sources, urls, folder, needs)
    _limit_python(needs, project.get("requires-python", ""))
    if poetry:
        _read_poetry(poetry, urls, folder, needs, extras)
    for index in indexes:
        option = "--find-links" if index["url"].endswith(".html") else "--extra-index-url"
        needs.add(f"{option} {index['url']}", folder)
    if poetry:
        # Many of these are applications, which name no package that Poetry could build.
        module = (poetry.get("name") or project.get("name", "")).lower().replace("-", "_")
        places = [folder / module, folder / f"{module}.py", folder / "src" / module]
        has_code = "packages" in poetry or any(place.exists() for place in places)
        return bool(module and has_code and poetry.get("package-mode", True))
    if "build-system" in table or "dependencies" in project.get("dynamic", ()):
        return bool(uv.get("package", True))
    return False if project else None


def _add_with_source(
    line: str, sources: Mapping[str, Any], urls: Mapping[str, str], folder: Path, needs: Needs
) -> None:
    """By its name alone, a package that uv takes from elsewhere could be a stranger's."""
    wanted = parsed(line)
    name = canonicalize_name(wanted.name) if wanted else ""
    given = [] if name in needs.without else sources.get(name, [])
    places = given if isinstance(given, list) else [given]
    if not wanted or all("index" in place for place in places):
        for place in places:
            needs.tie(name, urls.get(place["index"]))
        needs.add(line, folder)
    elif len(places) == 1:
        needs.add(_from_source(wanted, places[0]), folder)
    else:
        raise ValueError(f"{name} has several sources, which is not supported.")


def _from_source(wanted: Requirement, source: Mapping[str, Any]) -> str:
    if "git" in source:
        commit = source.get("rev") or source.get("tag") or source.get("branch")
        place = f"git+{source['git']}" + (f"@{commit}" if commit else "")
        if "subdirectory" in source:
            place += f"#subdirectory={source['subdirectory']}"
    elif "workspace" in source:
        raise ValueError(f"{wanted.name} is a member of a uv workspace, which is not supported.")
    else:
        place = source.get("url") or source["path"]
    start = "-e " if source.get("editable") else ""
    marker = f" ; {wanted.marker}" if wanted.marker else ""
    return f"{start}{wanted.name}[{','.join(wanted.extras)}] @ {place}{marker}"


def _read_poetry(
    table: Mapping[str, Any], urls: Mapping[str, str], folder: Path, needs: Needs, extras: list[str]
) -> None:
    from poetry.core.constraints.version import parse_constraint
    from poetry.core.factory import Factory

    optional: set[str] = set()
    for extra in extras:
        optional.update(map(canonicalize_name, table.get("extras", {}).get(extra, ())))
    for name, value in table.get("dependencies", {}).items():
        if name == "python":
            _limit_python(needs, str(parse_constraint(value)))
            continue
        for constraint in value if isinstance(value, list) else [value]:
            dependency = Factory.create_dependency(name, constraint, root_dir=folder)
            if dependency.is_optional() and dependency.name not in optional:
                continue
            needs.tie(dependency.name, urls.get(dependency.source_name or ""))
            line = dependency.to_pep_508()
            if "||" in line:  # The standard has no "or", so the last range is taken.
                line = re.sub(r"\(.*\|\| ", "(", line)
            needs.add(f"-e {line}" if getattr(dependency, "develop", False) else line, folder)


def _read_conda_file(path: Path, needs: Needs, indexes: Indexes) -> None:
    import yaml
    from rattler.exceptions import InvalidMatchSpecError

    needs.files.append(path.resolve())
    others: list[str] = []
    try:
        for entry in _list_of(yaml.safe_load(read_text(path))["dependencies"]):
            if isinstance(entry, dict):
                for line in _list_of(entry["pip"]):
                    needs.add(line, path.parent)
            else:
                others += _add_conda_package(entry, needs, indexes)
    except (yaml.YAMLError, InvalidMatchSpecError, *_WRONG_SHAPE) as error:
        # The error's own text may quote a line that has a password.
        mark = getattr(error, "problem_mark", None)
        raise BadInput(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: this is not a conda environment.",
            "It needs a list of `dependencies`, in which pip's are a list under `- pip:`.",
        ) from error
    if others:
        reason = "only conda can install that, since it is not a Python package on the index"
        needs.changes.append(Change("conda", some(others, 8), None, reason))


def _add_conda_package(entry: str, needs: Needs, indexes: Indexes) -> list[str]:
    """Returns its name if it is left out."""
    from rattler import MatchSpec

    spec, rules = MatchSpec(entry), env_rules().conda
    name = canonicalize_name(spec.name.normalized)
    versions = (spec.version or "*").rpartition("|")[2]
    if name == "python":
        _limit_python(needs, versions)
        return []
    is_compiled = spec.build and "py" not in spec.build and "*" not in spec.build
    if name not in needs.managed:
        if is_compiled or any(fnmatchcase(spec.name.normalized, glob) for glob in rules.others):
            return [] if name == "pip" else [spec.name.normalized]
        name = canonicalize_name(rules.names.get(name, name))
    specifier = SpecifierSet()
    with suppress(InvalidSpecifier):
        specifier = SpecifierSet(re.sub(r"(^|,)(?=\d)", r"\1==", versions))
    if name not in needs.managed:
        published = [file.version for file in indexes.files(name)]
        if not published:
            return [spec.name.normalized]
        if not any(specifier.contains(version, prereleases=True) for version in published):
            reason = "the index does not have that version"
            needs.changes.append(Change(name, f"{name}{specifier}", name, reason))
            specifier = SpecifierSet()
    needs.add(f"{name}{specifier}", Path())
    return []


def _list_of(value: Any) -> list[Any]:
    if isinstance(value, str):  # Each of its letters would be taken for a project.
        raise TypeError("They must be a list.")
    return list(value or ())


def _limit_python(needs: Needs, text: str) -> None:
    """A patch release is not kept to. Text that names no version, such as `system`, is ignored."""
    exact = re.fullmatch(r"[=\s]*(3\.\d+)(\.\d+)?(\.\*)?\s*", text)
    with suppress(InvalidSpecifier):
        needs.python &= SpecifierSet(f"=={exact[1]}.*" if exact else text)
