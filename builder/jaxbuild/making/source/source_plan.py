"""The `source` route's share of a plan: which wheels Bazel builds, how, and under what labels."""

import platform as this_machine
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import (
    SOURCE_PREFIX,
    AddEdit,
    DiffEdit,
    Edit,
    Patch,
    RewriteEdit,
)
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.promises import GpuNames, Promises, WheelPromise, common_promises
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.catalog.source_table import (
    BuildRule,
    CpuBaseline,
    Era,
    HostRequirements,
    Origin,
    Source,
    Tool,
)
from jaxbuild.formats.plan import PlannedWheel
from jaxbuild.formats.request import LocalTree, Request
from jaxbuild.making.pairing import Chosen
from jaxbuild.making.route import Outline
from jaxbuild.making.source.bazelrc import (
    check_placeholders,
    command_for,
    fill,
    holds,
    output_options,
)
from jaxbuild.making.source.checkouts import GET_GIT, artifact_of, read_local_tree
from jaxbuild.making.source.pins import version_of
from jaxbuild.making.source.source_build import (
    ADD_A_SOURCE_TABLE,
    SourceSteps,
    origins_of,
    pins_of,
    source_edits,
    source_of,
)
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.patching.diffs import parse_diff
from jaxbuild.tools.wheels.provenance import labelled

_PATHS = ("python", "python_lib", "output_root", "output_base", "output_path")
_GIT = Tool(programs=("git",), remedy=GET_GIT)
_COMPILER = Tool(programs=("g++", "c++"), remedy="Install a C++ compiler, such as g++.")
_CLANG = Tool(
    programs=("clang",),
    remedy="Install LLVM 18 or later, with clang on PATH.",
    in_container="dnf install -y clang",
)
_ANY_GPU = GpuNames(spellings={r"[a-z][a-z_]*\d[\w-]*": r"\g<0>"}, examples="sm_87 or gfx942")
_SYSTEMS = ("linux", "mac", "win", "x86_64", "aarch64")


def read_source_folder(request: Request, catalog: Catalog, cache: Cache) -> Request:
    """Read the user's source folder, whose version is the release unless one is named."""
    if not request.source.folder:
        return request
    local = read_local_tree(request.source.folder, skipped=[cache.root])
    version_files: list[str] = []
    for recipe in catalog.recipes_for(request.platform):
        if recipe.source:
            version_files += recipe.source.version_files
    version = version_of(local.root, version_files)
    if not request.release:
        request = replace(request, release=str(version) if version else None)
    return replace(request, source=replace(request.source, local=local))


def source_notes(outline: Outline, names: Sequence[str]) -> list[str]:
    """What the user should know, given that Bazel builds the wheels `names`."""
    if not names:
        if outline.source.remote_addresses:
            return ["Nothing is built from source, so the remote cache and executor go unused."]
        return []
    reasons = wheels_to_build(outline)
    notes = [f"{name} is built from source, as {why}." for name, why in reasons.items()]
    local, project = outline.source.local, outline.recipe.project
    if local and project not in names:
        notes.append(
            f"{project} is the published {outline.release}, without any change in "
            f"{local.root.name}: a patch can carry those."
        )
    if local and local.left_out:
        links = ", ".join(local.left_out)
        notes.append(f"Links that lead out of the source are left out: {links}")
    return notes


def wheels_to_build(outline: Outline) -> dict[str, str]:
    """The reason for each, in the recipe's order."""
    recipe, options = outline.recipe, outline.source
    source = recipe.source
    buildable = source.buildable(recipe.wheels) if source else []
    reasons = {}
    for name, rule in recipe.wheels.items():
        if recipe.builds_always(name):
            reasons[name] = (
                "the recipe says so" if rule.route else "upstream publishes no such wheel"
            )
    for reason, gpu in _reasons_to_build(outline):
        if not source or not buildable:
            raise BadInput(
                f"{recipe.platform} would have to be built from source, because {reason}, "
                "and its recipe does not say how.",
                ADD_A_SOURCE_TABLE,
            )
        for name in _affected_wheels(source, buildable, gpu):
            reasons.setdefault(name, reason)
    if options.gpu_architectures and not (source and _affected_wheels(source, buildable, True)):
        raise BadInput(
            f"{recipe.platform} has no GPU code that jaxbuild can build.",
            "Leave out --gpu-arch, or choose another platform.",
        )
    return {name: reasons[name] for name in buildable if name in reasons}


def version_to_build(outline: Outline) -> Version | None:
    """That of the first wheel that can be compiled, which need not be the release's."""
    recipe, release = outline.recipe, outline.release
    if not recipe.source:
        return release
    names = recipe.source.buildable(recipe.wheels)
    if not names:
        return release
    if outline.wheels:
        return outline.versions[names[0]]
    leader = names[0]
    while matched := recipe.wheels[leader].matches:
        leader = matched
    if release and leader == recipe.project:
        return release
    # Only the release's metadata names it, and no index was asked. It is the release's own
    # version, or the last one before: jax 0.5.2 was released without a jaxlib.
    pinned = [tree.version for tree in recipe.source.trees]
    if release:
        return max((version for version in pinned if version <= release), default=release)
    return max((version for version in pinned if version in recipe.releases), default=None)


def _reasons_to_build(outline: Outline) -> Iterator[tuple[str, bool | None]]:
    """Each reason, and whether it is for the wheels with GPU code, without, or (None) all."""
    options, version = outline.source, version_to_build(outline)
    asked = {
        "--from-source": options.from_source,
        "--source": options.folder,
        "--cpu-baseline": options.cpu_baseline,
        "--bazel-option": output_options(options),
    }
    for option, value in asked.items():
        if value:
            yield f"{option} was given", None
    if options.gpu_architectures:
        yield "--gpu-arch was given", True
    if not version:
        return
    for patch in outline.patches:
        reason = f"the patch {patch.name} changes compiled code"
        for edit in source_edits(patch, version):
            repository = edit.target.removeprefix(SOURCE_PREFIX)
            for path in _edited_paths(patch, edit):
                yield reason, _is_gpu_code(outline.recipe.source, repository, path)


def _is_gpu_code(source: Source | None, repository: str, path: str) -> bool | None:
    """None if the file may be part of any wheel."""
    if not source:
        return None
    for rule in source.reach:
        if rule.repository == repository and any(fnmatchcase(path, glob) for glob in rule.paths):
            return rule.gpu
    return None


def _affected_wheels(source: Source, buildable: Sequence[str], gpu: bool | None) -> list[str]:
    if gpu is None:
        return list(buildable)
    return [name for name in buildable if bool(source.wheels[name].gpu_family) == gpu]


def _edited_paths(patch: Patch, edit: Edit) -> list[str]:
    match edit:
        case DiffEdit():
            paths: list[str] = []
            for file in parse_diff(patch.read(edit.file), str(patch.folder / edit.file)):
                paths += [path for path in (*file.paths, file.source) if path]
            return paths
        case AddEdit():
            return list(edit.files)
        case RewriteEdit():
            return list(edit.paths)
    raise BadInput(
        f"The patch {patch.name} edits the requirements of {edit.target}, which is not a wheel.",
        "Make a wheel's project the target of that edit.",
    )


def plan_steps(outline: Outline, names: Sequence[str]) -> SourceSteps:
    """The build that makes the wheels `names`."""
    recipe, python, platform = outline.recipe, outline.python, outline.recipe.platform
    source, options = source_of(recipe), outline.source
    version = _check_version(version_to_build(outline), source, names[0], options.local)
    origins = origins_of(recipe, version, options)
    era = _era_for(source, names[0], version)
    family = _gpu_family(source, names)
    architectures: tuple[str, ...] = ()
    if family:
        asked = options.gpu_architectures or source.gpu_architectures
        architectures = _spell_architectures(asked, family, recipe)
    baseline = options.cpu_baseline or source.cpu_baseline
    values = _placeholder_values(outline, names, baseline, architectures)
    known = {name: value for name, value in values.items() if value}
    facts = _facts(recipe, names, family) | {name: name in known for name in values}
    rules = _rules_that_apply(source, version, facts)
    manylinux = options.in_container or options.container is not None
    if manylinux and platform.os != "linux":
        raise BadInput(f"A container cannot build {platform}.", "Leave out --container.")
    compiler_tag = _own_compiler_tag(era, rules, platform)
    system = (
        _stated_tag(source, rules) or compiler_tag or _machine_tag(platform, manylinux=manylinux)
    )
    implied = _implied_needs(
        platform, era, origins.values(), facts, own_compiler=bool(compiler_tag)
    )
    steps = SourceSteps(
        repository=next(iter(origins)),
        version=str(version),
        tags=_wheel_tags(source, names, python, system),
        pins=pins_of(recipe, version, options, baseline),
        era=era.name if era else None,
        bzlmod=bool(era and era.bzlmod),
        environment=era.environment if era else {},
        command=fill(command_for(source, era, facts), known),
        options=fill(_recipe_options(source, rules, baseline), known),
        packages=_packages(source, era, version),
        gpu_architectures=architectures,
        cpu_baseline=baseline,
        cpu_chosen=bool(options.cpu_baseline),
        machine=_all_needs(source, rules, implied, platform),
    )
    check_placeholders((*steps.command, *steps.options), {*_PATHS, *steps.machine.placeholders})
    return steps


def _gpu_family(source: Source, names: Sequence[str]) -> str | None:
    for name in names:
        if source.wheels[name].gpu_family:
            return source.wheels[name].gpu_family
    return None


def _placeholder_values(
    outline: Outline, names: Sequence[str], baseline: CpuBaseline, architectures: Sequence[str]
) -> dict[str, str | None]:
    """Those that are known before a machine is chosen. Some may be empty."""
    source, python = source_of(outline.recipe), outline.python
    values = {
        "parts": ",".join(source.wheels[name].part or name for name in names),
        "python_version": f"{python.number}-ft" if python.free_threaded else python.number,
        "cpu_baseline": baseline,
        "cuda_version": source.cuda_version,
        "cudnn_version": source.cudnn_version,
        "gpu_architectures": ",".join(architectures),
    }
    family = _gpu_family(source, names)
    if family:
        values[f"{family}_major"] = outline.recipe.platform.accelerator.removeprefix(family)
    return values


def _rules_that_apply(
    source: Source, version: Version, facts: Mapping[str, bool]
) -> list[BuildRule]:
    rules = []
    for rule in source.rules.values():
        covers_version = not rule.versions or version in rule.versions
        if covers_version and holds(rule.when, facts):
            rules.append(rule)
    return rules


def _recipe_options(source: Source, rules: Sequence[BuildRule], baseline: CpuBaseline) -> list[str]:
    options = list(source.options)
    if baseline == "release":
        options += source.release_options
    for rule in rules:
        options += rule.options
    return options


def _packages(source: Source, era: Era | None, version: Version) -> tuple[str, ...] | None:
    if not era:
        return (*source.packages_for(version), "build")
    if era.own_python:
        return None
    return tuple(source.packages_for(version))


def _wheel_tags(
    source: Source, names: Sequence[str], python: Python, system: str
) -> dict[str, str]:
    tags = {}
    for name in names:
        if source.wheels[name].any_python:
            tags[name] = f"py3-none-{system}"
        else:
            tags[name] = f"{python.abi.removesuffix('t')}-{python.abi}-{system}"
    return tags


def plan_wheel(wheel: Chosen, steps: SourceSteps, outline: Outline) -> PlannedWheel:
    recipe, name, version = outline.recipe, wheel.name, steps.version
    source, options = source_of(recipe), outline.source
    origins = origins_of(recipe, version, options)
    inputs = tuple(_input(repository, origin) for repository, origin in origins.items())
    in_source = [patch for patch in outline.patches if source_edits(patch, version)]
    source_fingerprints = []
    for patch in in_source:
        targets = {edit.target for edit in source_edits(patch, version)}
        source_fingerprints += [patch.fingerprint(target, version) for target in sorted(targets)]
    ingredients = {
        "inputs": [file.sha256 or file.file for file in inputs],
        "build files": {key: fork.build_file for key, fork in source.repositories.items()},
        "source patches": source_fingerprints,
        "patches": [patch.fingerprint(name, version) for patch in wheel.patches],
        "build": [steps.command, steps.options, steps.environment, steps.packages, source.bazel],
        "user": output_options(options),
        "for": [recipe.platform.name, str(outline.python), steps.tags[name]],
        "on": this_machine.node() if steps.cpu_baseline == "native" else None,
    }
    label = labelled(version, outline.revision, ingredients)
    patches = {patch.name: patch for patch in (*in_source, *wheel.patches)}
    file = f"{name.replace('-', '_')}-{label}-{steps.tags[name]}.whl"
    return PlannedWheel(name, label, file, "source", inputs, tuple(patches.values()), steps=steps)


def _spell_architectures(asked: Iterable[str], family: str, recipe: Recipe) -> tuple[str, ...]:
    """Each in its vendor's own spelling. A vendor that no table lists gets them as they are."""
    table = recipe.promises.on_top_of(common_promises()).gpu_names.get(family) or _ANY_GPU
    names = []
    for text in asked:
        name = table.name_of(text)
        if not name:
            raise BadInput(
                f"'{text}' is not a GPU architecture of {recipe.platform}.",
                f"Name one such as {table.examples}.",
            )
        if name not in names:
            names.append(name)
    return tuple(names)


def _facts(recipe: Recipe, names: Sequence[str], family: str | None) -> dict[str, bool]:
    """Each word that a condition may have, and whether it is true of the build of `names`."""
    source, platform = source_of(recipe), recipe.platform
    wheels = source.wheels
    families = {*common_promises().gpu_names, *recipe.promises.gpu_names}
    families |= {wheel.gpu_family for wheel in wheels.values() if wheel.gpu_family}
    conditions = [rule.when for rule in source.rules.values()]
    for era in source.eras:
        conditions += era.arguments.keys()
    # An accelerator with its major version, such as cuda13.
    majors = re.findall(rf"\b(?:{'|'.join(families)})(?:\d+|_major)\b", " ".join(conditions))
    facts = {wheel.part or name: False for name, wheel in wheels.items()}
    for name in names:
        facts[wheels[name].part or name] = True
    for word in _SYSTEMS:
        facts[word] = word in (platform.os, platform.arch)
    for word in families:
        facts[word] = word == family
    for word in majors:
        facts[word] = bool(family) and word == platform.accelerator
    facts["always"] = True
    facts["gpu"] = bool(family)
    facts["nccl"] = source.nccl
    facts["monolithic"] = all(wheels[name].gpu_family for name in source.buildable(recipe.wheels))
    return facts


def _implied_needs(
    platform: Platform,
    era: Era | None,
    origins: Iterable[Origin | LocalTree],
    facts: Mapping[str, bool],
    *,
    own_compiler: bool,
) -> HostRequirements:
    """Those that follow from the era, and from where the source is."""
    tools = {}
    if any(isinstance(origin, Origin) and origin.git for origin in origins):
        tools["git"] = _GIT
    if era and era.clang and not own_compiler:
        tools["clang"] = _CLANG
    elif era and not era.clang and platform.os != "win":
        tools["cxx"] = _COMPILER
    if era and facts["cuda"] and not era.own_cuda:
        major = platform.accelerator.removeprefix("cuda")
        toolkits = f"=={major}.*" if major.isdigit() else "*"
        return HostRequirements(tools=tools, cuda=toolkits, cudnn="*")
    return HostRequirements(tools=tools)


def _all_needs(
    source: Source, rules: Sequence[BuildRule], implied: HostRequirements, platform: Platform
) -> HostRequirements:
    machine = implied
    for rule in rules:
        machine = rule.machine.on_top_of(machine)
    machine = source.machine.on_top_of(machine)
    if platform.os == "win":
        return machine
    return machine.model_copy(update={"msvc": None, "msys2": (), "longest_output_root": None})


def _check_version(
    version: Version | None, source: Source, name: str, local: LocalTree | None
) -> Version:
    remedy = "Name a release with --jax."
    if not version:
        raise BadInput(f"The recipe pins no source for {name}.", remedy)
    if version.is_prerelease:
        raise BadInput(
            f"{name} {version} is not a release, and only releases are built from source.", remedy
        )
    if not local:
        return version
    found = version_of(local.root, source.version_files)
    if found and found != version:
        raise BadInput(
            f"{local.root} holds version {found}, and this set needs {name} {version}.",
            f"Check out {version} there, or choose its release with --jax.",
        )
    return version


def _era_for(source: Source, name: str, version: Version) -> Era | None:
    if source.driver == "pep517":
        return None
    era = source.era_for(version)
    if not era:
        raise BadInput(
            f"The recipe does not say how {source.script} builds {name} {version}.",
            "Add an entry for it to source.eras.",
        )
    return era


def _input(name: str, tree: Origin | LocalTree) -> Artifact:
    if isinstance(tree, LocalTree):
        return Artifact(f"{name} (a local folder)", tree.sha256)
    artifact = artifact_of(name, tree)
    if name in artifact.file:
        return artifact
    # GitHub names an archive for its tag alone.
    return replace(artifact, file=f"{name}-{artifact.file}")


def _own_compiler_tag(
    era: Era | None, rules: Sequence[BuildRule], platform: Platform
) -> str | None:
    """The tag that Bazel's own compiler earns, if it fetches one."""
    for rule in reversed(rules):
        if rule.own_compiler:
            return rule.own_compiler
    return era.own_compiler.get(f"{platform.os}-{platform.arch}") if era else None


def _stated_tag(source: Source, rules: Sequence[BuildRule]) -> str | None:
    if source.platform_tag:
        return source.platform_tag
    for rule in reversed(rules):
        if rule.platform_tag:
            return rule.platform_tag
    return None


def _machine_tag(platform: Platform, *, manylinux: bool) -> str:
    """What a machine's own compiler makes needs that machine's glibc, whatever upstream tags it."""
    if manylinux:
        return f"manylinux_2_28_{platform.machine}"
    if platform.os == "mac":
        return f"macosx_11_0_{platform.machine}"
    return f"{platform.os}_{platform.machine}"


def with_built_promises(recipe: Recipe, wheels: Sequence[PlannedWheel]) -> Recipe:
    """The audit holds compiled wheels to what was asked for, in place of what upstream's offer."""
    for wheel in wheels:
        if isinstance(wheel.steps, SourceSteps):
            recipe = _with_promises_of(recipe, wheel.steps)
    return recipe


def _with_promises_of(recipe: Recipe, steps: SourceSteps) -> Recipe:
    gpus = steps.gpu_architectures
    # A platform's variant, such as noavx, is a promise that no option can waive.
    own_cpu = steps.cpu_chosen and not recipe.platform.variant
    promises = recipe.promises.waiving(gpus=bool(gpus), cpu=own_cpu)
    if gpus:
        projects = tuple(name for name in steps.tags if source_of(recipe).wheels[name].gpu_family)
        built_for = WheelPromise(projects=projects, gpu_architectures=gpus)
        promises = Promises(wheels={"built-for": built_for}).on_top_of(promises)
    return recipe.model_copy(update={"promises": promises})
