"""A plan: frozen data that says all that a build will do."""

from dataclasses import dataclass

from packaging.version import Version

from jaxbuild.catalog.patches import Patch
from jaxbuild.catalog.recipes import Recipe
from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.planning.source_build import SourceBuild
from jaxbuild.sets.report import Route
from jaxbuild.support.host import Python


@dataclass(frozen=True)
class PlannedWheel:
    name: str
    version: Version
    """With our label, if the wheel is changed."""
    file: str
    route: Route
    inputs: tuple[Artifact, ...]
    """The first is the wheel or the source that it is made from; any others are build tools."""
    patches: tuple[Patch, ...] = ()
    relabelled_peers: tuple[str, ...] = ()
    """Projects of the set that get a new label, and that this wheel pins by their old one."""
    command: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    release: Version
    python: Python
    wheels: tuple[PlannedWheel, ...]
    notes: tuple[str, ...] = ()
    """Choices that the user should know of, such as another Python than the running one."""
    source: SourceBuild | None = None
