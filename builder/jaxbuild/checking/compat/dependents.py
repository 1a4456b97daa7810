"""The installed projects that use jax, found from their metadata and files. None is run."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from jaxbuild.checking.compat.sources import files_in
from jaxbuild.checking.diagnosis.inventory import Copy, Inventory
from jaxbuild.formats.artifacts import local_path
from jaxbuild.support.text import parse_json

_JAX_ITSELF = re.compile(r"jax|jaxlib|jax-.+-(plugin|pjrt)|libtpu.*")
_IMPORTS_JAX = re.compile(rb"(?:import|from) +jax\b")
_NOT_THE_LIBRARY = re.compile(
    r"(^|/)(tests?|_?examples?|docs?|benchmarks?)/|(^|/)(test_\w*|\w*_tests?|conftest)\.py$"
)


@dataclass(frozen=True)
class Dependent:
    copy: Copy
    files: tuple[Path, ...]
    """Its Python files, without its tests and examples."""
    modules: tuple[str, ...]
    """What to import, such as `orbax.checkpoint`, where `orbax` is shared by several projects."""
    requires_jax: bool
    """Otherwise it needs jax for an extra or through another project, or only imports it."""


def dependents_in(inventory: Inventory) -> list[Dependent]:
    """Those that require jax, also through another project, or import it. Sorted by name."""
    found, required_by = [], _required_by(inventory)
    direct = [*required_by.get("jax", ()), *required_by.get("jaxlib", ())]
    reaching = list(direct)
    for name in reaching:  # It grows meanwhile.
        reaching += [other for other in required_by.get(name, ()) if other not in reaching]
    for name, copy in sorted(inventory.current.items()):
        if _JAX_ITSELF.fullmatch(name):
            continue
        files = _python_files(copy)
        if name in reaching or any(map(_imports_jax, files.values())):
            found.append(Dependent(copy, tuple(files.values()), _modules(files), name in direct))
    return found


def owner_of(file: Path, inventory: Inventory) -> Copy | None:
    """The installed project that a Python file belongs to."""
    real = file.resolve()
    for copy in inventory.current.values():
        if real.is_relative_to(copy.site) and real.relative_to(copy.site).as_posix() in copy.sizes:
            return copy
    for copy in inventory.current.values():
        if real in _python_files(copy).values():
            return copy
    return None


def _required_by(inventory: Inventory) -> dict[str, list[str]]:
    """For each project, those that require it without an extra."""
    required_by: dict[str, list[str]] = {}
    for name, copy in inventory.current.items():
        for requirement in copy.requirements:
            if "extra" not in str(requirement.marker):
                required_by.setdefault(canonicalize_name(requirement.name), []).append(name)
    return required_by


def _imports_jax(file: Path) -> bool:
    with suppress(OSError):
        data = file.read_bytes()
        return b"jax" in data and bool(_IMPORTS_JAX.search(data))
    return False


def _python_files(copy: Copy) -> dict[str, Path]:
    """By their paths as Python imports them, such as flax/linen/module.py."""
    files = {}
    for root, paths in _roots(copy):
        for path in paths:
            is_importable = path.endswith(".py") and not path.startswith(("../", "__editable__"))
            if is_importable and not _NOT_THE_LIBRARY.search(path):
                files[path] = root / path
    return files


def _roots(copy: Copy) -> Iterator[tuple[Path, Iterable[str]]]:
    """The folders that it is imported from, each with its files there."""
    yield copy.site, copy.sizes
    if not copy.sizes:  # An egg-info, or a package of the system, lists no files.
        yield copy.site, _files_of(copy.site, copy.read("top_level.txt").split())
    for root in _editable_roots(copy):
        names = copy.read("top_level.txt").split()
        if not names:
            names = [file.parent.name for file in root.glob("*/__init__.py")]
        yield root, _files_of(root, names or [copy.name.replace("-", "_")])


def _editable_roots(copy: Copy) -> list[Path]:
    roots = []
    for path in copy.sizes:
        if path.endswith(".pth"):
            lines = copy.read(f"../{path}").splitlines()
            roots += [Path(line) for line in lines if Path(line).is_absolute()]
    # setuptools may install an import hook instead, and then only this names the folder.
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        origin = parse_json(copy.read("direct_url.json"))
        folder = local_path(origin["url"])
        if folder and origin["dir_info"]["editable"] and not roots:
            roots = [folder, folder / "src"]
    return [root.resolve() for root in roots]


def _files_of(root: Path, modules: Iterable[str]) -> Iterator[str]:
    for module in modules:
        for path in (root / module, root / f"{module}.py"):
            if path.exists():
                yield from (file.relative_to(root).as_posix() for file in files_in(path, {}))


def _modules(files: Iterable[str]) -> tuple[str, ...]:
    """For each file, the outermost folder that has an __init__.py, or else the file itself."""
    paths = [PurePosixPath(file) for file in files]
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    found = set()
    for path in paths:
        folders = (folder for folder in reversed(path.parents) if folder in packages)
        parts = next(folders, path.with_suffix("")).parts
        if parts and all(part.isidentifier() for part in parts):
            found.add(".".join(parts))
    return tuple(sorted(found))
