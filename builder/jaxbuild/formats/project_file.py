"""jaxbuild.toml: the sets that a team builds, each as the options of `jaxbuild wheel`."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.auto_rules import is_auto
from jaxbuild.formats.catalog.documents import read_toml
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import key_of, with_home
from jaxbuild.support.wording import suggest

PROJECT_FILE = Path("jaxbuild.toml")
MULTIPLYING = ("platform", "jax", "python")
"""A list under one of these keys gives a set for each of its values."""
KEYS = BuildOptions.repeatable().keys() - {"dry-run", "analyze", "in-container"}

_PATHS = ("out", "recipes", "patches", "check", "check-data", "source", "output-root", "bazel")
_PATHS_OR_URLS = ("index-url", "find-links", "nightly-index")
_EXAMPLE = '[[sets]]\nplatform = "linux-cpu"\njax = "0.7.2"'


@dataclass(frozen=True)
class ProjectSet:
    asked: str
    """Its platform, release, Python and own folder, as written. The lock knows it by this."""
    options: BuildOptions
    """`out` is set only if the set has a folder of its own."""
    place: str = ""
    """That folder, in words that are the same in every clone of the project."""
    own_name: str = ""
    """A name for that folder, which no other folder of the project has."""

    def name(self, platform: object, release: object, abi: str) -> str:
        return self.own_name or f"{platform}-{release}-{abi}"

    @property
    def asked_in_schema_1(self) -> str:
        """That format knew a set's folder only by the last part of its path."""
        return _asked(self.options, _short_name(self.options))


@dataclass(frozen=True)
class Project:
    path: Path
    sets: tuple[ProjectSet, ...]
    out: Path
    """The folder that holds the sets' folders."""
    out_was_given: bool = False

    @classmethod
    def read(cls, path: Path, overrides: Mapping[str, Any]) -> Self:
        """`overrides` are from the command line. A list among them adds to the file's."""
        if not path.exists():
            raise BadInput(
                f"There is no project file {path}.",
                f"Name yours with --project, or write one like this:\n\nschema = 1\n{_EXAMPLE}",
            )
        top = read_toml(path)
        del top["schema"]
        tables = top.pop("sets", None)
        if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
            raise BadInput(f"{path} has no [[sets]] table.", f"Add one, for example:\n\n{_EXAMPLE}")
        shared = _anchor_paths(top, path.parent, str(path))
        out = _options({"out": shared.pop("out", None)}, str(path)).out or path.parent / "dist"
        sets: dict[str, ProjectSet] = {}
        for number, table in enumerate(tables, 1):
            where = f"{path}, set {number}"
            values = _apply_overrides(shared | _anchor_paths(table, path.parent, where), overrides)
            for found in _expand_lists(values, table.get("out"), where):
                if sets.setdefault(found.asked, found) != found:
                    raise BadInput(
                        f"{where}: an earlier set is also {found.asked}, with other options.",
                        "Give one of them a folder of its own with `out`.",
                    )
        return cls(path, _name_folders(list(sets.values())), out)

    def writing_to(self, out: Path | None) -> Self:
        return replace(self, out=out, out_was_given=True) if out else self

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    def folder_of(self, wanted: ProjectSet, name: str) -> Path:
        if wanted.options.out and not self.out_was_given:
            return wanted.options.out
        return self.out / name


def _anchor_paths(table: Mapping[str, Any], folder: Path, where: str) -> dict[str, Any]:
    """The table, with its relative paths taken from the project's folder."""

    def anchor(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(key, item) for item in value]
        if not isinstance(value, str) or (key == "bazel" and Path(value).name == value):
            return value
        is_path = key in _PATHS or (key in _PATHS_OR_URLS and not re.search("://|@", value))
        return str(folder / with_home(value)) if is_path else value

    for key in table:
        if key not in KEYS:
            raise BadInput(f"{where}: there is no key '{key}'.", suggest(key, [*KEYS, "sets"]))
    return {key: anchor(key, value) for key, value in table.items()}


def _apply_overrides(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in overrides.items():
        if isinstance(value, tuple):
            values[key] = [*value, *_as_list(values.get(key, []))]
        elif value:
            values[key] = value
    return values


def _expand_lists(values: Mapping[str, Any], out: object, where: str) -> Iterator[ProjectSet]:
    lists = {key: _as_list(values.get(key)) for key in MULTIPLYING}
    for key, choices in lists.items():
        if not choices:
            raise BadInput(f"{where}: {key} is an empty list.", "Add a value, or remove the key.")
    combinations = list(itertools.product(*lists.values()))
    if "out" in values and len(combinations) > 1:
        raise BadInput(
            f"{where}: `out` names one folder, and the lists give {len(combinations)} sets.",
            "Move `out` to the top of the file, where it names the folder that holds all sets.",
        )
    for combination in combinations:
        options = _options({**values, **dict(zip(lists, combination, strict=True))}, where)
        if is_auto(options.platform):
            raise BadInput(
                f"{where}: the platform cannot be `auto`, because a project and its lock must "
                "give the same sets on every machine.",
                "List the platforms. `jaxbuild doctor --platform auto` shows a machine's own.",
            )
        place = _place(str(out)) if options.out else ""
        yield ProjectSet(_asked(options, place), options, place)


def _asked(options: BuildOptions, place: str) -> str:
    words = [options.platform or "this machine"]
    if options.jax:
        words.append(options.jax)
    if options.python:
        words.append(f"Python {options.python}")
    if place:
        words.append(f"in {place}")
    return ", ".join(words)


def without_place(asked: str) -> str:
    """The words for the platform, the release and Python."""
    return asked.partition(", in ")[0]


def _place(out: str) -> str:
    """An absolute path belongs to one machine, so it stays out of the lock."""
    path = posixpath.normpath(Path(out).as_posix())
    if Path(out).anchor:
        return f"{Path(out).name} {key_of(path)[:8]}"
    return path


def _name_folders(sets: Sequence[ProjectSet]) -> tuple[ProjectSet, ...]:
    """Each folder gets the shortest name that tells it from the others."""
    choices = {}
    for wanted in sets:
        if wanted.place:
            short = _short_name(wanted.options)
            unique = f"{short}-{key_of(wanted.place)[:8]}"
            choices[wanted.place] = (short, _as_name(wanted.place), unique)
    names = {"": ""}
    for place, own in choices.items():
        taken = set()
        for other, theirs in choices.items():
            if other != place:  # Many file systems ignore the case of letters.
                taken |= {name.lower() for name in theirs}
        free = [name for name in own if name.lower() not in taken]
        names[place] = free[0] if free else own[-1]
    return tuple(replace(wanted, own_name=names[wanted.place]) for wanted in sets)


def _options(values: Mapping[str, Any], where: str) -> BuildOptions:
    try:
        return BuildOptions.read(values, prefix="")
    except BadInput as error:
        raise BadInput(f"{where}: {error.message}", error.remedy) from error


def _short_name(options: BuildOptions) -> str:
    return _as_name(options.out.resolve().name) if options.out else ""


def _as_name(text: str) -> str:
    """Fit to be the name of a folder, and of a CI artifact."""
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", text).strip("._+-") or "set"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
