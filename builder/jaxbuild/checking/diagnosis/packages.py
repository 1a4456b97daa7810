"""Whether the installed packages that use jax can be imported, their lazy parts included."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import BaseModel, ValidationError

from jaxbuild.checking.compat.dependents import Dependent, dependents_in
from jaxbuild.checking.compat.fit import Breakage, fit_of
from jaxbuild.checking.diagnosis.inventory import Copy, Inventory
from jaxbuild.checking.diagnosis.probing import Prober, output_of
from jaxbuild.checking.grading import last_line
from jaxbuild.checking.installed import InstalledEnvironment
from jaxbuild.formats.jax_names import load_names
from jaxbuild.formats.report import Check, Evidence
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.wording import some
from jaxbuild.target.driver import MARK
from jaxbuild.tools.context import Context
from jaxbuild.tools.known_failures import diagnose_log
from jaxbuild.tools.logs import Log, quoted

AT_ONCE = min(os.cpu_count() or 1, 4)
_MOST_MODULES = 12
_MOST_WAYS_IN = 3
_IMPORTS_JAX = re.compile(rb"(?:^|^import .*; *)(?:import|from) jax\b", re.MULTILINE)
_ABSENT = re.compile(r"ModuleNotFoundError: No module named '(?!jax\b|jaxlib\b)(\w+)'")
_NAMES_JAX = re.compile(r"\bjax(?:lib)?\b")


class _Import(BaseModel):
    """What import_modules.py says of one module."""

    module: str
    error: str = ""
    lazy: bool = False
    """Whether its package offers it as an attribute, with no import of its own."""

    @property
    def lacks_a_name(self) -> bool:
        return bool(self.error) and diagnose_log(Log.of(self.error)).missing is not None


@dataclass(frozen=True)
class Imported:
    """What became of importing one package."""

    copy: Copy
    status: str
    detail: str
    output: str = ""
    """The traceback, if a module failed. The package passes if that module is an optional one."""
    module: str = ""

    @property
    def check(self) -> Check:
        name = f"package:{self.copy.name}"
        if self.status == "not-run":
            return Check.not_run(name, self.detail, kind="package")
        blame = "machine" if self.status == "failed" else None
        fields = {"name": name, "kind": "package", "status": self.status, "blame": blame}
        return Check.model_validate(
            {**fields, "evidence": Evidence.HARDWARE, "detail": self.detail, "output": self.output}
        )


def check_packages(existing: InstalledEnvironment, context: Context) -> list[Check]:
    """A check for each installed package that uses jax. Raises CannotRun, as any probe can."""
    inventory = Inventory(existing.interpreter, existing.host, existing.sites, os.environ)
    with (
        Prober.open(inventory, context.cache) as prober,
        context.progress.task("Importing the packages that use jax"),
    ):
        sharing = replace(prober, bytecode=existing.bytecode or prober.bytecode)
        return [found.check for found in import_packages(sharing)]


def import_packages(prober: Prober, also: Mapping[str, str] | None = None) -> list[Imported]:
    """`also` names, for some projects, a further module to try."""
    jax = prober.inventory.current.get("jax")
    if not jax:
        return []
    used_by_jax = {canonicalize_name(line.name) for line in jax.requirements if not line.marker}
    dependents = [d for d in dependents_in(prober.inventory) if d.copy.name not in used_by_jax]
    return in_parallel(partial(_import_package, prober, also or {}), dependents, AT_ONCE)


def breakages_of(dependent: Dependent, inventory: Inventory) -> list[Breakage]:
    """Its lines that do not fit the installed jax. A nightly counts as the release before it."""
    installed, releases = inventory.current["jax"].version, load_names().releases
    release = max((each for each in releases if each <= installed), default=releases[0])
    return fit_of(dependent.files).problems(release)


def _import_package(prober: Prober, also: Mapping[str, str], dependent: Dependent) -> Imported:
    copy = dependent.copy
    if not dependent.modules:
        return Imported(copy, "not-run", f"{copy} lists no module to import.")
    main, modules = _main_package(dependent)
    breakages = sorted(
        breakages_of(dependent, prober.inventory), key=lambda breakage: not breakage.on_import
    )
    suspects = [modules[breakage.file] for breakage in breakages if breakage.file in modules]
    if also.get(copy.name) in modules.values():
        suspects.insert(0, also[copy.name])
    suspects = [module for module in dict.fromkeys(suspects) if module != main]

    results = _import_all(prober, [main, *suspects[:_MOST_MODULES]])
    failures = [result for result in results if result.error]
    if failures and failures[0].module == main:
        return _not_imported(dependent, failures[0], prober.inventory)
    detail = f"{copy}: imported {main}."
    for failure in failures:
        if failure.module == also.get(copy.name):
            return _failed(copy, failure)
    broken = [failure for failure in failures if failure.lacks_a_name]
    if not broken:
        if breakages:
            lacking = some(breakage.name for breakage in breakages)
            detail += f" Code that was not run uses {lacking}, which this jax lacks."
        return Imported(copy, "passed", detail)
    essential = _essential_failure(prober, dependent, modules)
    if essential:
        return _failed(copy, essential)
    detail += f" Its module {broken[0].module} does not import with this jax."
    return Imported(copy, "passed", detail, broken[0].error, broken[0].module)


def _essential_failure(
    prober: Prober, dependent: Dependent, modules: Mapping[Path, str]
) -> _Import | None:
    """A module's failure counts if most of the package's code for jax fails too.

    That code must be more than an option: the package requires jax, or loads the code lazily.
    """
    users = sorted(module for file, module in modules.items() if _imports_jax(file))
    sample = users[:: len(users) // _MOST_MODULES + 1]
    results = _import_all(prober, sample)
    broken = [result for result in results if result.lacks_a_name]
    working = [result for result in results if not result.error]
    if len(broken) <= len(working):
        return None
    if dependent.requires_jax:
        return broken[0]
    # The way in may be a module that is named for jax, and that imports it only through others.
    named = [module for module in modules.values() if "jax" in module.rpartition(".")[2]]
    ways_in = _import_all(prober, sorted(named, key=len)[:_MOST_WAYS_IN]) if named else []
    return next((each for each in ways_in + broken if each.lazy and each.lacks_a_name), None)


def _not_imported(dependent: Dependent, failure: _Import, inventory: Inventory) -> Imported:
    copy, said = dependent.copy, quoted(last_line(failure.error))
    absent = _ABSENT.search(failure.error)
    if absent and not inventory.lacking_for(copy):
        reason = f"{copy} needs {absent[1]}, which is optional for it and is not installed."
        return Imported(copy, "not-run", reason)
    if not dependent.requires_jax and not _NAMES_JAX.search(said) and not failure.lacks_a_name:
        return Imported(copy, "not-run", f"{copy} does not import, and not because of jax: {said}")
    return _failed(copy, failure)


def _failed(copy: Copy, failure: _Import) -> Imported:
    errors = Log.of(failure.error).errors
    said = quoted(errors[-1] if errors else last_line(failure.error))
    detail = f"{copy}: `import {failure.module}` fails. {said}"
    return Imported(copy, "failed", detail, failure.error, failure.module)


def _import_all(prober: Prober, modules: Sequence[str]) -> list[_Import]:
    """In one process. If that ends early, the last result is the module that ended it."""
    results = []

    def take(line: str) -> None:
        if line.startswith(MARK):
            with suppress(ValidationError):
                results.append(_Import.model_validate_json(line.removeprefix(MARK)))

    finished = prober.run("import_modules.py", modules, on_line=take)
    if len(results) < len(modules):
        said = [line for line in output_of(finished).splitlines() if not line.startswith(MARK)]
        error = "\n".join(said).strip() or f"It exited with {finished.returncode}."
        results.append(_Import(module=modules[len(results)], error=error))
    return results


def _main_package(dependent: Dependent) -> tuple[str, dict[Path, str]]:
    """The one that is named like the project, or else the largest, and its modules.

    Some projects install other folders by mistake, which were never meant to be imported.
    """
    every = _modules_of(dependent)
    packages = {}
    for top in dependent.modules:
        packages[top] = {f: name for f, name in every.items() if f"{name}.".startswith(f"{top}.")}
    named = [name for name in packages if canonicalize_name(name) == dependent.copy.name]
    main = max(named or packages, key=lambda name: len(packages[name]))
    return main, packages[main]


def _modules_of(dependent: Dependent) -> dict[Path, str]:
    """The name by which each of its files is imported. A program is left out."""
    names = {}
    for file in dependent.files:
        root = dependent.copy.site
        if not file.is_relative_to(root):  # An editable install.
            root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        parts = file.relative_to(root).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        if file.stem != "__main__":
            names[file] = name
    return names


def _imports_jax(file: Path) -> bool:
    with suppress(OSError):
        return bool(_IMPORTS_JAX.search(file.read_bytes()))
    return False
