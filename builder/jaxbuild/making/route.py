"""What a route is: one way in which a wheel is planned and made."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal, Self, TypeVar

from packaging.version import Version

from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.plan import Plan, PlannedWheel, Steps
from jaxbuild.formats.request import Request, SourceOptions
from jaxbuild.formats.wheel_set import WheelFile
from jaxbuild.making.pairing import Chosen
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Python
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher

S = TypeVar("S", bound=Steps)


@dataclass(frozen=True)
class Outline:
    """A set before its wheels have routes. `doctor` makes one without asking any index."""

    recipe: Recipe
    release: Version | None
    """None for the newest, where no index was asked which that is."""
    python: Python
    patches: tuple[Patch, ...]
    """Those of the platform, whether or not they touch this release."""
    revision: int
    source: SourceOptions
    wheels: tuple[Chosen, ...] = ()
    """Empty where no index was asked."""

    @classmethod
    def of(
        cls,
        request: Request,
        catalog: Catalog,
        recipe: Recipe,
        release: Version | None,
        python: Python,
        wheels: tuple[Chosen, ...] = (),
    ) -> Self:
        revision = catalog.revision if request.revision is None else request.revision
        patches = request.patches.applied(recipe, catalog)
        return cls(recipe, release, python, patches, revision, request.source, wheels)

    @property
    def versions(self) -> dict[str, Version]:
        return {wheel.name: wheel.version for wheel in self.wheels}


@dataclass(frozen=True)
class Prerequisite:
    name: str
    status: Literal["found", "optional", "warning", "lacking"]
    """Only `lacking` stops a build. What is `optional` is absent, and would raise the evidence."""
    detail: str
    remedy: str | None = None
    placeholders: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)


class Route(ABC, Generic[S]):
    """A route must have `steps_model`, `plan` and `build`. Methods come in their order of use."""

    steps_model: type[S]
    slow = False
    """A slow route builds its wheels together and last, so that what takes seconds fails first.

    Any other is given one wheel at a time, on several threads.
    """
    public_inputs = False
    """Whether its inputs' URLs never come from the user, so that a lock may hold them."""

    def versions(
        self, recipe: Recipe, name: str, python: Python | None, fetcher: Fetcher
    ) -> Collection[Version] | None:
        """Those that it can make for this Python, or for any. None if it needs a published file."""
        return None

    def steps(self, outline: Outline, names: Sequence[str]) -> S:
        """How it would make these wheels. `doctor` asks too, so this uses no network."""
        return self.steps_model()

    @abstractmethod
    def plan(self, wheel: Chosen, steps: S, outline: Outline, fetcher: Fetcher) -> PlannedWheel:
        """Pin the wheel's inputs and give it its name. It may add to `steps`."""

    def prerequisites(
        self, steps: S, platform: Platform, source: SourceOptions, cache: Cache
    ) -> list[Prerequisite]:
        """What the steps need of this machine, and whether each is there."""
        return []

    @abstractmethod
    def build(
        self, wheels: Sequence[PlannedWheel], plan: Plan, context: Context
    ) -> list[WheelFile]:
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
    ) -> list[WheelFile]:
        return [self._make_once(wheel, plan.python, context) for wheel in wheels]

    def _make_once(self, wheel: PlannedWheel, python: Python, context: Context) -> WheelFile:
        cache = context.cache
        # The name has only the start of the digest, so the key repeats what the digest covers.
        patches = [patch.fingerprint(wheel.name, wheel.version) for patch in wheel.patches]
        steps = wheel.steps.model_dump(mode="json")
        # Python changes no byte, but patched files have been compiled for only that version.
        hashes = [file.sha256 for file in wheel.inputs]
        key = key_of(wheel.file, hashes, patches, steps, python.number)
        with cache.lock(key):
            known = cache.recall("built", key)
            path = cache.find(known, wheel.file) if known else None
            if path:
                return WheelFile(path, known)
            inputs = context.fetcher.fetch_all(wheel.inputs)
            with cache.scratch() as scratch, context.progress.task(f"Making {wheel.file}"):
                sha256 = self.write(wheel, inputs, scratch / wheel.file, python, cache)
                path = cache.store(scratch / wheel.file, sha256, wheel.file)
            cache.remember("built", key, sha256)
            return WheelFile(path, sha256)


def refuse_lacking(prerequisites: Sequence[Prerequisite], action: str) -> None:
    lacking = [found for found in prerequisites if found.status == "lacking"]
    if not lacking:
        return
    details = "".join(f"\n  {found.name}: {found.detail}" for found in lacking)
    remedies = "\n".join(f"{found.name}: {found.remedy}" for found in lacking)
    raise MachineLacks(f"This machine cannot {action}:{details}", remedies)
