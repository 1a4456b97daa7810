"""What a published file requires, read with as little downloading as its server allows."""

from pathlib import Path

from jaxbuild.errors import DownloadFailed
from jaxbuild.fetching.artifacts import Artifact
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.fetching.indexes import with_hash


def requirements_of(artifact: Artifact, fetcher: Fetcher) -> tuple[str, ...]:
    artifact, sha256 = with_hash(artifact)
    lines = fetcher.cache.recall("requirements", sha256)
    if lines is None:
        lines = (_of_wheel if artifact.is_wheel else _of_sdist)(artifact, fetcher)
        fetcher.cache.remember("requirements", sha256, lines)
    return tuple(lines)


def requirements_in_sdist(root: Path) -> list[str]:
    from importlib.metadata import Distribution

    # Old setuptools wrote the requirements only into the egg-info folder.
    folders = [root, *sorted(root.glob("*.egg-info")), *sorted(root.glob("*/*.egg-info"))]
    return next(filter(None, (Distribution.at(folder).requires for folder in folders)), [])


def _of_wheel(artifact: Artifact, fetcher: Fetcher) -> list[str]:
    from jaxbuild.wheels.reading import Wheel, requirements_in

    if artifact.has_metadata and not fetcher.settings.offline:
        try:
            url = artifact.urls[0].partition("?")[0] + ".metadata"
            metadata = fetcher.http().get(url, lambda response: response.content)
            if b"Metadata-Version:" in metadata:
                return requirements_in(metadata)
        except DownloadFailed:
            pass  # Some mirrors announce these files without having them.
    with fetcher.open_remote(artifact) as stream, Wheel(Path(artifact.file), stream) as wheel:
        return requirements_in(wheel.metadata)


def _of_sdist(artifact: Artifact, fetcher: Fetcher) -> list[str]:
    from jaxbuild.wheels.archives import unpack

    with fetcher.cache.scratch() as scratch:
        return requirements_in_sdist(unpack(fetcher.fetch(artifact), scratch))
