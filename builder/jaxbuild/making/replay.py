"""Saving a plan, and reading it back without asking any index.

Reading finds the recipe and the patches in the catalog, and refuses a patch that has changed. A URL
that could be private is not saved; `located` finds it again.
"""

from dataclasses import replace
from pathlib import Path

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.documents import validate
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.plan import Plan, PlannedWheel
from jaxbuild.formats.privacy import is_public
from jaxbuild.formats.request import Request, SourceOptions
from jaxbuild.formats.saved_plan import (
    SavedInput,
    SavedPatch,
    SavedPlan,
    SavedWheel,
    changed_patches,
    edits_digest,
    recipe_of,
)
from jaxbuild.making.registry import route_named
from jaxbuild.making.source.source_plan import read_source_folder, with_built_promises
from jaxbuild.support.errors import BadInput
from jaxbuild.support.parallel import in_parallel
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import given_place

_AGAIN = "Use the recipes and patches that the lock was made with, or run `jaxbuild lock`."


def save_plan(plan: Plan) -> SavedPlan:
    return SavedPlan(
        platform=plan.recipe.platform.name,
        release=str(plan.release),
        python=str(plan.python),
        wheels=tuple(map(_save_wheel, plan.wheels)),
        notes=plan.notes,
        skipped=tuple(patch.name for patch in plan.skipped),
    )


def read_plan(saved: SavedPlan, catalog: Catalog, cache: Cache, source: SourceOptions) -> Plan:
    """`source` has the options of this run, as in a request."""
    recipe = recipe_of(saved, catalog)
    if not recipe:
        names = ", ".join(wheel.name for wheel in saved.wheels)
        raise BadInput(
            f"No recipe for {saved.release} on {saved.platform} has the wheels of the lock "
            f"({names}).",
            _AGAIN,
        )
    if changed := changed_patches(saved, catalog):
        raise BadInput(f"The patch {changed[0]} has changed since it was locked.", _AGAIN)
    request = Request(saved.platform, str(saved.release), source=source)
    wheels = tuple(_read_wheel(wheel, catalog) for wheel in saved.wheels)
    return Plan(
        with_built_promises(_with_only(recipe, saved), wheels),
        saved.release,
        saved.python,
        wheels,
        saved.notes,
        tuple(catalog.patches[name] for name in saved.skipped if name in catalog.patches),
        read_source_folder(request, catalog, cache).source,
    )


def _with_only(recipe: Recipe, saved: SavedPlan) -> Recipe:
    """Without any wheel that the recipe has gained since."""
    rules = {wheel.name: recipe.wheels[wheel.name] for wheel in saved.wheels}
    return recipe.model_copy(update={"wheels": rules})


def located(plan: Plan, fetcher: Fetcher, nightly_index: str | None) -> Plan:
    """A plan that was read back, with the URLs that its recipe or this user's indexes give."""
    recipe = plan.recipe
    pins = [*recipe.sdist_backend, *(pin for rule in recipe.wheels.values() for pin in rule.files)]
    urls = {pin.file: (pin.url,) for pin in pins if pin.url}
    nightlies = given_place(nightly_index, "--nightly-index") if nightly_index else None

    def locate(wheel: PlannedWheel) -> PlannedWheel:
        rule = recipe.wheels[wheel.name]
        nightly = (nightlies or recipe.nightly_index) if plan.release.is_devrelease else None
        indexes = tuple(filter(None, (rule.index, nightly, *rule.archives)))
        inputs = (
            replace(a, urls=a.urls or urls.get(a.file, ()), indexes=indexes) for a in wheel.inputs
        )
        # The source route takes its URLs from the recipe when it runs.
        found = inputs if wheel.route == "source" else map(fetcher.located, inputs)
        return replace(wheel, inputs=tuple(found))

    return replace(plan, wheels=tuple(in_parallel(locate, plan.wheels)))


def _save_wheel(wheel: PlannedWheel) -> SavedWheel:
    public = route_named(wheel.route).public_inputs
    return SavedWheel(
        name=wheel.name,
        version=str(wheel.version),
        file=wheel.file,
        route=wheel.route,
        inputs=tuple(
            SavedInput(
                file=a.file,
                sha256=a.sha256,
                urls=tuple(url for url in a.urls if public or is_public(url)),
                hashed_on_first_use=a.hashed_on_first_use,
            )
            for a in wheel.inputs
        ),
        patches=tuple(
            SavedPatch(
                name=patch.name,
                digest=edits_digest(patch, wheel.name, wheel.version),
                spec=patch.spec if patch.folder == Path() else None,
            )
            for patch in wheel.patches
        ),
        relabelled_peers=wheel.relabelled_peers,
        steps=wheel.steps.model_dump(mode="json", exclude_defaults=True),
        third_party=wheel.third_party,
    )


def _read_wheel(saved: SavedWheel, catalog: Catalog) -> PlannedWheel:
    patches = filter(None, (entry.found_in(catalog) for entry in saved.patches))
    model = route_named(saved.route).steps_model
    # TOML has no null, so a lock leaves out a value that is None.
    nulls = {name: None for name, field in model.model_fields.items() if field.is_required()}
    return PlannedWheel(
        saved.name,
        saved.version,
        saved.file,
        saved.route,
        tuple(Artifact(**file.model_dump()) for file in saved.inputs),
        tuple(patches),
        saved.relabelled_peers,
        validate(model, nulls | saved.steps, f"The lock's entry for {saved.name}"),
        saved.third_party,
    )
