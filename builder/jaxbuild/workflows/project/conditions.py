"""The user's own options and files that a set was locked with, each by its name.

Nothing that jaxbuild ships is among them, and no default of a model, so an upgrade changes none.
The saved plan and the hashes of its outputs guard the rest.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.authorship import (
    CHECKS,
    DESCRIPTIVE_KEYS,
    RECIPE,
    Authorship,
    text_digest,
)
from jaxbuild.formats.catalog.documents import read_toml
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Patch
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.check_scripts import files_below
from jaxbuild.formats.saved_plan import SavedPlan, edits_digest, recipe_of
from jaxbuild.support.files import key_of

PLACES = frozenset(
    {
        *("platform", "jax", "python", "out", "recipes", "patches", "require", "allow-unhashed"),
        *("index-url", "find-links", "nightly-index", "offline"),
        *("bazel", "output-root", "remote-cache", "remote-executor"),
        # The plan of a build from source pins these two: see `differences_of`.
        *("bazel-option", "source"),
    }
)
"""Options that say which set is meant, where files are or where the work is done."""
_NOT_LOCKED = PLACES | {"via", "check-data"}


def conditions_of(plan: SavedPlan, options: BuildOptions, catalog: Catalog) -> dict[str, str]:
    recipe = recipe_of(plan, catalog)
    if not recipe:
        return {}
    found = _of_recipe(Authorship.of(recipe, catalog), plan, options)
    for patch in catalog.patches_for(recipe):
        if not patch.is_built_in and patch.name not in options.skip_patch:
            found |= _of_patch(patch, plan)
    return found | digests_of_options(options, _NOT_LOCKED)


def names_for(patch: str) -> tuple[str, str]:
    """The conditions that a patch can give."""
    return f"the patch {patch}", f"the reproducer of {patch}"


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name in {**old, **new}:
        if name not in new:
            yield f"{name} was removed"
        elif name not in old:
            yield f"{name} is new"
        elif old[name] != new[name]:
            yield f"{name} has changed"


def digests_of_options(options: BuildOptions, but: frozenset[str]) -> dict[str, str]:
    """Of each option that was given a value."""
    found: dict[str, str] = {}
    for name, field in type(options).model_fields.items():
        value = getattr(options, name)
        is_empty = value is None or value is False or value == ()
        if field.alias in but or name not in options.model_fields_set or is_empty:
            continue
        values = value if isinstance(value, tuple) else (value,)
        if isinstance(values[0], Path):
            found |= {f"the {field.alias} {path.name}": _scripts_digest(path) for path in values}
            continue
        text = " ".join(map(str, values))
        # A URL or a path, as in `with = "x @ https://..."`, stays out of the lock.
        is_private = re.search(r"[/\\]", text)
        found[f"the option {field.alias}"] = key_of(text) if is_private else text
    return found


def _scripts_digest(path: Path) -> str:
    """Of a script, or of those in a folder."""
    if not path.is_dir():
        return text_digest(path)
    scripts = (file for file in files_below(path) if file.suffix == ".py")
    return key_of({file.relative_to(path).as_posix(): text_digest(file) for file in scripts})


def _of_recipe(authorship: Authorship, plan: SavedPlan, options: BuildOptions) -> dict[str, str]:
    """It hashes the values as they are written, so comments and layout do not count."""
    unused = {"schema", "checks", *DESCRIPTIVE_KEYS}
    if not plan.compiles:
        unused.add("source")
    tables = [read_toml(file) for file in authorship.own_files(options.recipes)]
    if not tables:
        return {}
    deciding = []
    for table in tables:
        deciding.append({key: table[key] for key in table.keys() - unused})
    checks = [table["checks"] for table in tables if "checks" in table]
    scripts = {name: text_digest(path) for name, path in authorship.own_probes().items()}
    return {RECIPE: _toml_digest(deciding), CHECKS: _toml_digest([checks, scripts])}


def _toml_digest(data: object) -> str:
    return key_of(json.dumps(data, sort_keys=True, default=str))  # TOML also has dates.


def _of_patch(patch: Patch, plan: SavedPlan) -> dict[str, str]:
    edits_source = any(edit.target.startswith(SOURCE_PREFIX) for edit in patch.spec.edits)
    if not (patch.changes_any(plan.versions) or (plan.compiles and edits_source)):
        return {}
    of_edits, of_reproducer = names_for(patch.name)
    edits = [edits_digest(patch, wheel.name, wheel.version) for wheel in plan.wheels]
    found = {of_edits: key_of(edits)}
    reproducer = patch.spec.reproducer
    if reproducer:
        given = reproducer.model_dump(mode="json", exclude_unset=True)
        about = {"platform": None, "requires": [], **given}
        found[of_reproducer] = key_of([about, text_digest(patch.folder / reproducer.script)])
    return found
