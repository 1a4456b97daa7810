"""A script that the user gives as a check: how it must be run, and which files belong to it."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import CACHE_LAYOUT, is_readable, key_of, sha256_of, with_home
from jaxbuild.support.text import read_bytes

LARGEST_FOLDER_MB = 50
MOST_FILES = 5000

_TEST_FILES = ("test_*.py", "*_test.py")
_PYTEST_SETTINGS = (
    "pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_NOT_DATA = (
    *(".*", "*.whl", "*.log", "jaxbuild.toml"),
    # These hold keys, or the URLs of private indexes.
    *("*.pem", "*.key", "id_rsa*", "id_ecdsa*", "id_ed25519*", "*credentials*", "*secret*"),
    *("*.env", "*token", "*token.*", "*password*", "dockerfile*", "uv-project.toml"),
    *("pip.conf", "pip.ini", "uv.toml", "pyproject.toml", "*.lock", "pylock*.toml"),
    *("requirements*.txt", "requirements*.in", "constraints*.txt", "environment*.y*ml"),
)
_LOGIN = re.compile(rb"://[^\s/@]+@")
_SECRET = re.compile(
    rb"""PRIVATE KEY-----|(api.?key|password|secret|(access|auth|api).?token)["']? *[:=] *\S{8}""",
    re.IGNORECASE,
)
_SCHEMA = re.compile(rb'schema"? ?[=:] ?\d')
_WRITTEN_BY_TOOLS = (
    ".*",
    "__pycache__",
    "node_modules",
    "jaxbuild-checks",
    "jaxbuild-failures",
    CACHE_LAYOUT,
)
# A folder that holds one of these is an environment, a cache, a set, a kit or an index.
_MARKERS = (
    *("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"),
    *("uv-project.toml", "failed-report.json", "kit.json", "jaxbuild-index.json"),
)


@dataclass(frozen=True)
class CheckScript:
    path: Path
    """A Python file, or a folder of tests."""
    data: tuple[Path, ...] = ()
    """The files and folders that it needs, if the user has named them."""
    copy_of: str | None = None
    """If it is the copy in a set's folder, the path that the user gave for the original."""
    original_empty_folders: tuple[str, ...] = ()

    @cached_property
    def target(self) -> Path:
        return _normal(self.path)

    @property
    def origin(self) -> str:
        """Where the user keeps it. It stays the same when the script is edited."""
        return self.copy_of or Path(os.path.normpath(self.path)).as_posix()

    @property
    def stem(self) -> str:
        return self.target.name if self.target.is_dir() else self.target.stem

    @property
    def folder(self) -> Path:
        return self.target if self.target.is_dir() else self.target.parent

    @cached_property
    def root(self) -> Path:
        """The innermost folder that holds the script and its data."""
        places = [self.folder]
        for path in self.data:
            place = _normal(path)
            places.append(place if path.is_dir() else place.parent)
        return Path(os.path.commonpath(places))

    @cached_property
    def files(self) -> dict[str, Path] | None:
        """All that belongs to it, by its path from `root`. None if its folder is too large."""
        others = self._named_data() if self.data else _whole_folder(self.folder)
        if others is None:
            return None
        scripts = _tests_in(self.target) if self.target.is_dir() else [self.target]
        if self.uses_pytest:
            scripts += [file for file in _code_in(self.folder) if file.name == "conftest.py"]
        found = set(others)
        for script in scripts:
            found.update(files_of(script))
        named = {file.relative_to(self.root).as_posix(): file for file in sorted(found)}
        return {name: file for name, file in named.items() if _is_portable(name)}

    @property
    def empty_folders(self) -> list[str]:
        """Those beside it that no file would bring into a copy, such as one for its logs."""
        if self.copy_of:
            return list(self.original_empty_folders)
        found = []
        for path in sorted(self.folder.iterdir()):
            name = path.relative_to(self.root).as_posix()
            if _matches(path.name, _WRITTEN_BY_TOOLS) or not _is_portable(name):
                continue
            if path.is_dir() and not any(map(_can_be_data, files_below(path))):
                found.append(name)
        return found

    @cached_property
    def digest(self) -> str | None:
        """It changes with any of the script's files. None if those are not known."""
        if self.files is None:
            return None
        return key_of({name: sha256_of(file) for name, file in self.files.items()})

    @cached_property
    def uses_pytest(self) -> bool:
        return needs_pytest(self.target)

    @cached_property
    def runs_as_script(self) -> bool:
        """A file with tests may do more when Python runs it, and pytest would pass that over."""
        if not self.uses_pytest:
            return True
        if self.target.is_dir():
            return False
        tree = _parsed(self.target)
        return tree is not None and any(map(_is_main_block, tree.body))

    @property
    def imports_pytest(self) -> bool:
        return self.uses_pytest or _imports_pytest(self.target)

    @property
    def pytest_settings(self) -> Path | None:
        """Only a file that travels with the script, so that it runs alike on every machine."""
        own = set((self.files or {}).values())
        for folder in (self.folder, *self.folder.parents):
            for name in _PYTEST_SETTINGS:
                if folder / name in own:
                    return folder / name
        return None

    def too_large(self) -> BadInput:
        return BadInput(
            f"The folder of {self.path} has more than {LARGEST_FOLDER_MB} MB or {MOST_FILES} "
            "files, so jaxbuild cannot tell which of them the script needs.",
            f"Name what it needs with --check-data. If it needs nothing: --check-data {self.path}",
        )

    def _named_data(self) -> list[Path]:
        found = []
        for path in map(_normal, self.data):
            if path.is_dir():
                found += files_in(path)
            else:
                found.append(path)
        return found


def scripts_from(paths: Sequence[Path], data: Sequence[Path]) -> tuple[CheckScript, ...]:
    """From the options --check and --check-data."""
    paths, data = list(dict.fromkeys(map(with_home, paths))), tuple(map(with_home, data))
    if data and not paths:
        raise BadInput("--check-data names the files of a script.", "Add --check SCRIPT.")
    for path in paths:
        refuse_unless_runnable(path, "--check")
    for path in data:
        if not path.exists():
            raise BadInput(f"--check-data: there is no {path}.", "Name a file or a folder.")
    return tuple(CheckScript(path, data) for path in paths)


def needs_pytest(path: Path) -> bool:
    """Whether it has tests that `python PATH` would not run."""
    if path.is_dir():
        return True
    tree = _parsed(path)
    if tree is None:
        return False
    calls = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    if any(call.endswith("test.main") for call in calls):  # unittest's, absltest's or pytest's.
        return False
    is_for_pytest = _imports_pytest(path) or _is_named_as_a_test(path)
    if is_for_pytest and _only_imports_tests(tree):
        return True
    for node in _outside_definitions(tree):
        if isinstance(node, ast.ClassDef):
            is_test = node.name.startswith("Test") and (is_for_pytest or _has_test_methods(node))
            is_test = is_test or _is_test_case(node)
        else:
            # In a plain script, a function with arguments is more likely a model's `test_step`.
            is_test = node.name.startswith("test") and (is_for_pytest or not node.args.args)
        if is_test and node.name not in calls:
            return True
    return False


def _imports_pytest(path: Path) -> bool:
    return ("pytest", True) in _names_in(path)


def _only_imports_tests(tree: ast.Module) -> bool:
    has_tests = False
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            names = [alias.asname or alias.name for alias in node.names]
            if any(name.lower().startswith(("test", "*")) for name in names):
                has_tests = True
        elif not (isinstance(node, ast.Import) or _is_only_a_value(node)):
            return False
    return has_tests


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)


def refuse_unless_runnable(path: Path, option: str) -> None:
    """Raises BadInput for what would exit with 0 and have tested nothing."""
    if path.is_dir():
        if not _tests_in(path):
            raise BadInput(
                f"{option}: {path} holds no file named {' or '.join(_TEST_FILES)}.",
                "Name a Python script, or a folder of tests.",
            )
        return
    if not path.is_file():
        raise BadInput(f"{option}: there is no file {path}.", "Name a Python script.")
    if not _is_portable(path.name):
        raise BadInput(f"{option}: {path.name!a} has an unusual character.", "Rename the file.")
    if path.suffix.lower() == ".ipynb":
        raise BadInput(
            f"{option}: {path} is a notebook, and Python would not run its cells.",
            "Save it as a script, such as with `jupyter nbconvert --to script`.",
        )
    tree = _parsed(path)
    if tree and all(map(_is_only_a_value, tree.body)):
        raise BadInput(f"{option}: {path} has no code to run.", "Name a Python script.")


def _is_only_a_value(statement: ast.stmt) -> bool:
    """A docstring, or a JSON file, which is valid Python."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant | ast.Dict)


def _outside_definitions(
    parent: ast.AST,
) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    """The module's own functions and classes, also those under an `if` or a `try`."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node
        else:
            yield from _outside_definitions(node)


def _is_test_case(node: ast.ClassDef) -> bool:
    """Whether it is a class of unittest's kind, whatever its own name is."""
    bases = [ast.unparse(base) for base in node.bases]
    if any(base.endswith("TestCase") for base in bases):
        return True
    return any("Test" in base for base in bases) and _has_test_methods(node)


def _has_test_methods(node: ast.ClassDef) -> bool:
    return any(method.name.startswith("test") for method in _outside_definitions(node))


def _is_named_as_a_test(path: Path) -> bool:
    return _matches(path.name, _TEST_FILES)


def _tests_in(folder: Path) -> list[Path]:
    return [file for file in _code_in(folder) if _is_named_as_a_test(file)]


def _code_in(folder: Path) -> list[Path]:
    return [file for file in files_below(folder) if file.suffix == ".py"]


def _whole_folder(folder: Path) -> list[Path] | None:
    """None if it is too large."""
    found, size = [], 0
    for file in filter(_can_be_data, files_below(folder)):
        found.append(file)
        size += file.stat().st_size
        if size > LARGEST_FOLDER_MB * 1_000_000 or len(found) > MOST_FILES:
            return None
    return [file for file in found if not _may_hold_a_secret(file)]


def _may_hold_a_secret(file: Path) -> bool:
    """A key or a password, or one of jaxbuild's own files, whose URLs may hold a token."""
    if file.suffix == ".py":
        return False
    with file.open("rb") as stream:
        start = stream.read(1 << 16)
    is_ours = file.suffix in (".toml", ".json") and _SCHEMA.search(start) and b"platform" in start
    return bool(is_ours or _LOGIN.search(start) or _SECRET.search(start))


def _is_portable(name: str) -> bool:
    """Whether a set or a kit can hold a file of this name on every system."""
    return name.isprintable() and not re.search(r"[\\:]", name)


def files_below(top: Path) -> Iterator[Path]:
    """At any depth, also through links. It passes over the folders that tools write."""
    seen = set()
    for parent, folders, files in os.walk(top, followlinks=True):
        here = Path(parent)
        is_generated = here != top and any(name in _MARKERS for name in (*folders, *files))
        if is_generated or here.resolve() in seen:
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if not _matches(name, _WRITTEN_BY_TOOLS))
        for name in sorted(files):
            if is_readable(here / name):
                yield here / name


def _can_be_data(file: Path) -> bool:
    return _is_named_as_a_test(file) or not _matches(file.name.lower(), _NOT_DATA)


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _normal(path: Path) -> Path:
    """Absolute and without `..`, but with its links, beside which the user keeps the data."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _parsed(file: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(read_bytes(file))
    except (SyntaxError, ValueError, RecursionError):  # Running it will say what is wrong.
        return None


def files_in(folder: Path) -> list[Path]:
    """At any depth, without hidden files and bytecode."""
    found = []
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        is_left_out = any(part.startswith((".", "__pycache__")) for part in parts)
        if path.is_file() and not is_left_out:
            found.append(path)
    return found


def files_of(script: Path) -> list[Path]:
    """A script, with the modules and files beside it that it imports or names.

    The rest of its folder may be large, or private. So may a hidden file, such as .env.
    """
    folder, found = script.parent, [script]
    for file in found:  # It grows meanwhile.
        if file.suffix != ".py" and file != script:
            continue
        for name, is_module in _names_in(file):
            with suppress(OSError, ValueError):  # Most strings are not paths.
                near = _files_named(name, folder, is_module=is_module)
                found += [path for path in near if path not in found]
    return found


def _files_named(name: str, folder: Path, *, is_module: bool) -> list[Path]:
    path = folder / name
    if is_module:
        path = folder / f"{name}.py"
    is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    found = []
    if path.is_file() and not is_hidden:
        found.append(path)
    if is_module:  # It may be a package.
        found += [file for file in files_in(folder / name) if file.suffix == ".py"]
    return found


def _names_in(file: Path) -> Iterator[tuple[str, bool]]:
    """Each top-level module that it imports, and each string, with whether it is a module."""
    tree = _parsed(file)
    if tree is None:
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                for alias in names:
                    yield alias.name.partition(".")[0], True
            case ast.ImportFrom(module=str(module), level=0):
                yield module.partition(".")[0], True
            case ast.Constant(value=str(text)):
                yield text, False
