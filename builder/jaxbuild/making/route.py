"""What a route is: one way in which a wheel is planned and made."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal, TypeVar

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.plan import Plan, PlannedWheel, Steps
from jaxbuild.formats.request import Request, SourceOptions
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import Settings

S = TypeVar("S", bound=Steps)


@dataclass(frozen=True)
class Outline:
    """A set before its wheels have routes. `doctor` makes one without asking any index."""

    recipe: Recipe
    release: Version | None
    """None for the newest, where no index was asked which that is."""
    python: Python
    patches: tuple[Patch, ...]
    revision: int
    source: SourceOptions
    versions: Mapping[str, Version] = field(default_factory=dict)
    """Of each wheel. Empty where no index was asked."""


@dataclass(frozen=True)
class Order:
    """One wheel that a route is asked to plan."""

    name: str
    version: Version
    published: Artifact | None
    """None if the version is one of those that `Route.versions` gave."""
    patches: tuple[Patch, ...]
    """Those that edit this wheel, however it is made."""
    relabelled_peers: tuple[str, ...]


@dataclass(frozen=True)
class Prerequisite:
    name: str
    status: Literal["found", "optional", "warning", "lacking"]
    """Only `lacking` stops a build. What is `optional` is absent, and would raise the evidence."""
    detail: str
    remedy: str | None = None
    placeholders: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    """In the cache, under the planned name."""
    sha256: str
    seen: Mapping[str, object] = field(default_factory=dict)
    """Fields of the wheel's record that only the build could fill in."""


class Route(ABC, Generic[S]):
    """A route must have `plan` and `build`. The other methods come in the order of their use."""

    steps_model: type[S]
    slow = False
    """A slow route builds after the others, so that what takes seconds fails first."""
    public_inputs = False
    """Whether its inputs' URLs never come from the user, so that a lock may hold them."""

    def prepare(self, request: Request, catalog: Catalog, cache: Cache) -> Request:
        """Read whatever this route's options name on the user's disk."""
        return request

    def versions(
        self, recipe: Recipe, name: str, python: Python | None, fetcher: Fetcher
    ) -> Collection[Version] | None:
        """Those that it can make for this Python, or for any. None if it needs a published file."""
        return None

    def claims(self, outline: Outline) -> Mapping[str, str]:
        """The wheels that it must make, whichever route the recipe names, and why each."""
        return {}

    def steps(self, outline: Outline, names: Sequence[str]) -> S:
        """How it would make these wheels. `doctor` asks too, so this uses no network."""
        return self.steps_model()

    @abstractmethod
    def plan(self, order: Order, steps: S, outline: Outline, fetcher: Fetcher) -> PlannedWheel:
        """Pin the wheel's inputs and give it its name. It may add to `steps`."""

    def notes(self, outline: Outline, names: Sequence[str]) -> list[str]:
        """What the user should know. It is asked even if it makes none of the wheels."""
        return []

    def amend(self, recipe: Recipe, steps: S) -> Recipe:
        """The recipe that the wheels are checked against, if the steps change what they hold."""
        return recipe

    def prerequisites(
        self, steps: S, platform: Platform, source: SourceOptions, cache: Cache
    ) -> list[Prerequisite]:
        """What the steps need of this machine, and whether each is there."""
        return []

    def require(self, steps: S, plan: Plan, cache: Cache, settings: Settings) -> None:
        """Say all that the machine lacks, before anything is downloaded."""
        platform = plan.recipe.platform
        found = self.prerequisites(steps, platform, plan.source, cache)
        refuse_lacking(found, f"build {platform}")

    @abstractmethod
    def build(
        self, wheels: Sequence[PlannedWheel], plan: Plan, context: Context
    ) -> list[BuiltWheel]:
        """Make these wheels of the plan, in this order."""


class ReproducibleRoute(Route[S]):
    """A route whose inputs and steps decide the wheel's bytes, so each wheel is made only once."""

    @abstractmethod
    def write(
        self, wheel: PlannedWheel, inputs: Sequence[Path], out: Path, python: Python, cache: Cache
    ) -> str:
        """Write the wheel to `out` from its fetched inputs, and return its sha256."""

    def build(
        self, wheels: Sequence[PlannedWheel], plan: Plan, context: Context
    ) -> list[BuiltWheel]:
        return in_parallel(lambda wheel: self._once(wheel, plan.python, context), wheels)

    def _once(self, wheel: PlannedWheel, python: Python, context: Context) -> BuiltWheel:
        cache = context.cache
        # The name has only the start of the digest, so the key repeats what the digest covers.
        patches = [patch.fingerprint(wheel.name, wheel.version) for patch in wheel.patches]
        steps = wheel.steps.model_dump(mode="json")
        # Python changes no byte, but patched files have been compiled for only that version.
        hashes = [file.sha256 for file in wheel.inputs]
        key = key_of(wheel.file, hashes, patches, steps, python.number)
        with cache.lock(key):
            known = cache.recall("built", key)
            if known and (path := cache.find(known, wheel.file)):
                return BuiltWheel(path, known)
            inputs = context.fetcher.fetch_all(wheel.inputs)
            with cache.scratch() as scratch, context.progress.task(f"Making {wheel.file}"):
                sha256 = self.write(wheel, inputs, scratch / wheel.file, python, cache)
                path = cache.store(scratch / wheel.file, sha256, wheel.file)
            cache.remember("built", key, sha256)
            return BuiltWheel(path, sha256)


def refuse_lacking(prerequisites: Sequence[Prerequisite], action: str) -> None:
    if lacking := [found for found in prerequisites if found.status == "lacking"]:
        raise MachineLacks(
            f"This machine cannot {action}:"
            + "".join(f"\n  {found.name}: {found.detail}" for found in lacking),
            "\n".join(f"{found.name}: {found.remedy}" for found in lacking),
        )
