"""The CPythons that would install a wheel."""

from collections.abc import Collection

from packaging.tags import Tag

from jaxbuild.catalog.platforms import Platform
from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.planning.compatibility import Target
from jaxbuild.support.host import Python

_PYTHONS = [
    *(Python(3, minor) for minor in range(7, 30)),
    *(Python(3, minor, free_threaded=True) for minor in range(13, 30)),
]
_TARGETS = [Target(Platform.parse("linux-cpu"), python) for python in _PYTHONS]


def pythons_for(tags: Collection[Tag], requires_python: str) -> list[Python]:
    """On whatever platform the wheel is for. The oldest comes first."""
    names = {f"x-0-{tag.interpreter}-{tag.abi.removesuffix('m')}-any.whl" for tag in tags}
    files = [Artifact(name, None, requires_python=requires_python) for name in names]
    return [target.python for target in _TARGETS if target.best_file(files)]
