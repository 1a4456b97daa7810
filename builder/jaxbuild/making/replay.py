"""Saving a plan, and reading it back without asking any index.

Reading finds the recipe and the patches in the catalog, and refuses a patch that has changed. A URL
that could be private is not saved; `located` finds it again.
"""

from dataclasses import replace

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.documents import validate
from jaxbuild.formats.catalog.patches import Patch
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
    changed = changed_patches(saved, catalog)
    if changed:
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
    pins = list(recipe.sdist_backend)
    for rule in recipe.wheels.values():
        pins += rule.files
    urls = {pin.file: (pin.url,) for pin in pins if pin.url}
    nightlies = recipe.nightly_index
    if nightly_index:
        nightlies = given_place(nightly_index, "--nightly-index")
    if not plan.release.is_devrelease:
        nightlies = None

    def locate(wheel: PlannedWheel) -> PlannedWheel:
        rule = recipe.wheels[wheel.name]
        places = [rule.index, nightlies, *rule.archives]
        if rule.if_deleted and wheel.inputs and wheel.inputs[0].hashed_on_first_use:
            places.append(rule.if_deleted.archive)
        indexes = tuple(place for place in places if place)
        inputs = []
        for saved in wheel.inputs:
            file = replace(saved, urls=saved.urls or urls.get(saved.file, ()), indexes=indexes)
            # The source route takes its URLs from the recipe when it runs.
            if wheel.route != "source":
                file = fetcher.located(file)
            inputs.append(file)
        return replace(wheel, inputs=tuple(inputs))

    return replace(plan, wheels=tuple(in_parallel(locate, plan.wheels)))


def _save_wheel(wheel: PlannedWheel) -> SavedWheel:
    public = route_named(wheel.route).public_inputs
    return SavedWheel(
        name=wheel.name,
        version=str(wheel.version),
        file=wheel.file,
        route=wheel.route,
        inputs=tuple(_save_input(file, all_public=public) for file in wheel.inputs),
        patches=tuple(_save_patch(patch, wheel) for patch in wheel.patches),
        relabelled_peers=wheel.relabelled_peers,
        steps=wheel.steps.model_dump(mode="json", exclude_defaults=True),
        third_party=wheel.third_party,
    )


def _save_input(file: Artifact, *, all_public: bool) -> SavedInput:
    return SavedInput(
        file=file.file,
        sha256=file.sha256,
        urls=tuple(url for url in file.urls if all_public or is_public(url)),
        hashed_on_first_use=file.hashed_on_first_use,
    )


def _save_patch(patch: Patch, wheel: PlannedWheel) -> SavedPatch:
    return SavedPatch(
        name=patch.name,
        digest=edits_digest(patch, wheel.name, wheel.version),
        spec=None if patch.has_folder else patch.spec,
    )


def _read_wheel(saved: SavedWheel, catalog: Catalog) -> PlannedWheel:
    patches = [entry.found_in(catalog) for entry in saved.patches]
    model = route_named(saved.route).steps_model
    # TOML has no null, so a lock leaves out a value that is None.
    nulls = {name: None for name, field in model.model_fields.items() if field.is_required()}
    return PlannedWheel(
        saved.name,
        saved.version,
        saved.file,
        saved.route,
        tuple(Artifact(**file.model_dump()) for file in saved.inputs),
        tuple(patch for patch in patches if patch),
        saved.relabelled_peers,
        validate(model, nulls | saved.steps, f"The lock's entry for {saved.name}"),
        saved.third_party,
    )
