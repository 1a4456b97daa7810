"""The `source` route's share of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxbuild.bazel.local import LocalTree
from jaxbuild.bazel.pins import version_of
from jaxbuild.catalog.catalog import Catalog
from jaxbuild.catalog.patches import Patch
from jaxbuild.catalog.promises import Promises, WheelPromise
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.planning.plan import PlannedWheel
from jaxbuild.planning.request import Request
from jaxbuild.planning.resolving import Resolution
from jaxbuild.planning.source_build import SourceBuild, SourceOptions
from jaxbuild.planning.source_choice import wheels_to_build
from jaxbuild.planning.source_planner import plan_build, plan_built_wheel


@dataclass(frozen=True)
class Compiled:
    recipe: Recipe
    """With promises that follow the user's options."""
    build: SourceBuild | None = None
    wheels: Mapping[str, PlannedWheel] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def with_local_tree(
    request: Request, catalog: Catalog, cache_root: Path
) -> tuple[Request, LocalTree | None]:
    """Read the user's source folder, whose version is the release unless one is named."""
    if not request.source.folder:
        return request, None
    local = LocalTree.read(request.source.folder, skipped=[cache_root])
    sources = (r.source for r in catalog.recipes_for(request.platform) if r.source)
    version = version_of(local.root, [file for source in sources for file in source.version_files])
    if version and not request.release:
        request = replace(request, release=str(version))
    return request, local


def plan_source(
    resolution: Resolution,
    own: Mapping[str, Sequence[Patch]],
    revision: int,
    options: SourceOptions,
    local: LocalTree | None,
) -> Compiled:
    """`own` has each wheel's own patches, which apply to it however it is made."""
    recipe, python, patches = resolution.recipe, resolution.python, resolution.patches
    compilable = recipe.source.wheels if recipe.source else ()
    version = next(
        (wheel.version for wheel in resolution.wheels if wheel.name in compilable),
        resolution.release,
    )
    reasons = wheels_to_build(recipe, version, patches, options)
    if not reasons:
        unused = ("Nothing is built from source, so the remote cache and executor go unused.",)
        return Compiled(recipe, notes=unused if options.site.addresses else ())
    build = plan_build(recipe, list(reasons), version, python, patches, options, local)
    wheels = {
        name: plan_built_wheel(build, recipe.platform, python, name, own[name], revision)
        for name in reasons
    }
    notes = [f"{name} is built from source, as {reason}." for name, reason in reasons.items()]
    if local and recipe.project not in reasons:
        notes.append(
            f"{recipe.project} is the published {resolution.release}, without any change in "
            f"{local.root.name}: a patch can carry those."
        )
    if local and local.left_out:
        notes.append(f"Links that lead out of the source are left out: {', '.join(local.left_out)}")
    recipe = _promising(recipe, build, list(reasons), options)
    return Compiled(recipe, build, wheels, tuple(notes))


def _promising(
    recipe: Recipe, build: SourceBuild, names: Sequence[str], options: SourceOptions
) -> Recipe:
    """The audit holds the wheels to what was asked for, in place of what upstream's offer."""
    gpus = tuple(
        dict.fromkeys(n.replace("compute_", "sm_").rstrip("af") for n in build.gpu_architectures)
    )
    # A platform's variant, such as noavx, is a promise that no option can waive.
    own_cpu = bool(options.cpu_baseline and not recipe.platform.variant)
    promises = recipe.promises.waiving(gpus=bool(gpus), cpu=own_cpu)
    if gpus:
        projects = tuple(name for name in names if build.source.wheels[name].cuda)
        built_for = WheelPromise(projects=projects, gpu_architectures=gpus)
        promises = Promises(wheels={"built-for": built_for}).on_top_of(promises)
    return recipe.model_copy(update={"promises": promises})
