"""All that a build from source will do, as a plan holds it."""

import platform
from collections.abc import Mapping

from packaging.version import Version

from jaxbuild.formats.catalog.fields import VersionField
from jaxbuild.formats.catalog.patches import SOURCE_PREFIX, Edit, Patch
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.source_table import CpuBaseline, HostRequirements, Origin, Source
from jaxbuild.formats.plan import Plan, Steps
from jaxbuild.formats.report import SourceRecord
from jaxbuild.formats.request import LocalTree, SourceOptions
from jaxbuild.making.source.bazelrc import (
    BASE_OPTIONS,
    job_options,
    line_for,
    output_options,
    shown,
)
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import key_of
from jaxbuild.support.urls import public_url

_NEEDS = {"hosts", "msvc", "cuda", "cudnn", "glibc", "disk_gb", "memory_gb"}

ADD_A_SOURCE_TABLE = (
    "Give the recipe a [source] table. For JAX, add `parts/jax` to its `include`. For another "
    'project, start with `driver = "pep517"`; `jaxbuild schema recipe` describes every key.'
)


class SourceSteps(Steps):
    """One run of one command, which makes every wheel of the set whose route is `source`."""

    repository: str
    version: VersionField
    tags: dict[str, str]
    """Of each wheel that it makes."""
    pins: dict[str, str]
    """What the recipe, the options and the machine must give when it runs: see `pins_of`."""
    era: str | None
    """None where the project's build backend calls Bazel."""
    bzlmod: bool
    environment: dict[str, str]
    command: tuple[str, ...]
    options: tuple[str, ...]
    """The recipe's options for Bazel. Like `command`, they hold `{placeholders}`."""
    packages: tuple[str, ...] | None
    """For an environment of the target's Python; None if Bazel brings its own."""
    gpu_architectures: tuple[str, ...]
    cpu_baseline: CpuBaseline
    cpu_chosen: bool
    """Whether the user chose the baseline."""
    machine: HostRequirements

    def templates(self, options: SourceOptions) -> tuple[str, ...]:
        """Bazel's options, but for the user's and for those that replace a repository."""
        templates = [*BASE_OPTIONS, *job_options(options)]
        if self.packages is not None:
            # This is how a repository rule learns that another Python is behind the same path.
            templates.append("--repo_env=PYTHON_LIB_PATH={python_lib}")
        return (*templates, *self.options)

    def changed_pins(self, plan: Plan) -> list[str]:
        """The names of those that the plan's recipe and options no longer give."""
        options = plan.source
        pins = pins_of(plan.recipe, self.version, options, self.cpu_baseline)
        return sorted(name for name in pins | self.pins if pins.get(name) != self.pins.get(name))

    def refuse_outdated(self, plan: Plan) -> None:
        changed = self.changed_pins(plan)
        if changed:
            raise BadInput(
                f"These have changed since the build was planned: {', '.join(changed)}.",
                "Undo that change, or run `jaxbuild lock`.",
            )

    def describe(self, plan: Plan) -> Mapping[str, object]:
        return {"command": self.command, "source": self.record(plan)}

    def record(self, plan: Plan) -> SourceRecord:
        source, options = source_of(plan.recipe), plan.source
        origins = origins_of(plan.recipe, self.version, options)
        needs = self.machine.model_dump(mode="json", include=_NEEDS, exclude_defaults=True)
        programs = [tool.programs[0] for tool in self.machine.tools.values() if tool.required]
        if programs:
            needs["programs"] = " ".join(programs)
        bazelrc = map(shown, (*self.templates(options), *options.bazel_options))
        return SourceRecord(
            era=self.era,
            bazel=source.bazel,
            repositories={name: _describe_origin(origin) for name, origin in origins.items()},
            bazelrc=tuple(map(line_for, bazelrc)),
            environment=self.environment,
            packages=self.packages or (),
            gpu_architectures=self.gpu_architectures,
            cpu_baseline=self.cpu_baseline,
            needs=needs,
        )


def source_of(recipe: Recipe) -> Source:
    if not recipe.source:
        raise BadInput(
            f"The recipe for {recipe.platform} does not say how to build from source.",
            ADD_A_SOURCE_TABLE,
        )
    return recipe.source


def origins_of(
    recipe: Recipe, version: Version, options: SourceOptions
) -> dict[str, Origin | LocalTree]:
    """Where each repository comes from. The first is the project's own."""
    source = source_of(recipe)
    tree = options.local or source.tree_for(version)
    if not tree:
        buildable = source.buildable(recipe.wheels)
        name = buildable[0] if buildable else recipe.project
        raise BadInput(
            f"The recipe pins no source for {name} {version}.",
            "Give a checkout of it with --source DIR, or list it under source.trees in a recipe.",
        )
    return {source.repository or recipe.project: tree, **source.repositories}


def pins_of(
    recipe: Recipe, version: Version, options: SourceOptions, baseline: CpuBaseline
) -> dict[str, str]:
    """What decides the wheels' bytes, and is saved only by its hash or its version.

    The URLs, folders and options behind these can hold credentials or paths of this machine.
    """
    source = source_of(recipe)
    pins: dict[str, str | None] = {}
    for name, origin in origins_of(recipe, version, options).items():
        if isinstance(origin, LocalTree):
            pins[f"the source of {name}"] = origin.sha256
        else:
            pins[f"the source of {name}"] = origin.sha256 or origin.commit
    for name, repository in source.repositories.items():
        pins[f"the BUILD file of {name}"] = repository.build_file
    pins["Bazel's version"] = source.bazel
    if output_options(options):
        pins["--bazel-option"] = key_of(output_options(options))
    if baseline == "native":
        pins["the machine"] = key_of(platform.node())
    return {name: pin for name, pin in pins.items() if pin}


def source_edits(patch: Patch, version: Version) -> list[Edit]:
    edits = patch.spec.edits
    return [e for e in edits if e.target.startswith(SOURCE_PREFIX) and version in e.versions]


def _describe_origin(tree: Origin | LocalTree) -> str:
    if isinstance(tree, LocalTree):
        return f"a copy of {tree.root.name}"
    if tree.git:
        return f"{public_url(tree.git)}@{tree.commit}"
    return public_url(tree.url) if tree.url else str(tree.file)
