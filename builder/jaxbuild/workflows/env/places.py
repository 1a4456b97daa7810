"""The indexes and pages that a project names, and keeping their URLs out of sight."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from jaxbuild.support.errors import BadInput, DownloadFailed, JaxbuildError
from jaxbuild.support.progress import Advance, Progress
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import Settings
from jaxbuild.workflows.env.needs import Change, Needs, host_of


@contextmanager
def context_of(needs: Needs, wheels: Path, context: Context) -> Iterator[Context]:
    """It also looks in the project's places, and in the folder `wheels`."""
    settings = _with_places(context.settings, needs.places, wheels)
    progress = _DiscreetProgress(context.progress, needs)
    with Fetcher(settings, context.cache, progress) as fetcher, _hiding_the_urls_of(needs):
        yield Context.of(fetcher, settings, context.cache, progress)


def _with_places(settings: Settings, places: Mapping[str, list[str]], wheels: Path) -> Settings:
    """As in pip, a project's index replaces the usual one. --index-url replaces both."""
    index = settings.index_url
    if not settings.index_was_given:
        index = places.get("--index-url", [index])[-1]
    return replace(
        settings,
        index_url=index,
        extra_index_urls=(*settings.extra_index_urls, *places.get("--extra-index-url", ())),
        find_links=(wheels.as_uri(), *settings.find_links, *places.get("--find-links", ())),
    )


def drop_dead_pages(needs: Needs, context: Context) -> None:
    """pip passes over a page of links that is gone, where uv would stop."""
    pages = needs.places.get("--find-links", [])
    for page in list(pages):
        if page.startswith("file:") or context.settings.offline:
            continue
        try:
            context.fetcher.http.get(page, lambda response: None)
        except DownloadFailed:
            pages.remove(page)
            asked = f"--find-links on {host_of(page)}"
            needs.changes.append(Change("--find-links", asked, None, "it cannot be fetched"))


def refuse_namesakes(needs: Needs, context: Context) -> None:
    """uv is given all the indexes at once, and could take a stranger's project of the same name.

    Two indexes have the same project if they share a file, as a mirror does.
    """
    indexes = context.fetcher.indexes
    for name, urls in needs.tied.items():
        with _hiding_the_urls_of(needs):
            own = {(file.file, file.sha256) for file in indexes.files(name, urls)}
        others = indexes.files(name)
        if others and not any({(f.file, f.sha256), (f.file, None)} & own for f in others):
            raise BadInput(
                f"The project takes {name} from {host_of(urls[0]) or 'an index of its own'}, but "
                "your usual index has another project of that name, which could take its place.",
                f"Add `--without {name}`, and install it afterwards.",
            )


def has_undated_index(needs: Needs, context: Context) -> bool:
    """Whether the project names an index that is a mirror, and gives no dates."""
    if "--index-url" not in needs.places or context.settings.index_was_given:
        return False
    with _hiding_the_urls_of(needs):
        files = context.fetcher.indexes.files(needs.managed[0], needs.places["--index-url"][-1:])
    return bool(files) and not any(file.uploaded for file in files)


@contextmanager
def _hiding_the_urls_of(needs: Needs) -> Iterator[None]:
    try:
        yield
    except JaxbuildError as error:
        error.message, error.output = needs.hide(error.message), needs.hide(error.output)
        raise


class _DiscreetProgress(Progress):
    """Its warnings do not show the project's URLs."""

    def __init__(self, progress: Progress, needs: Needs) -> None:
        self._progress, self._needs = progress, needs

    def note(self, text: str) -> None:
        self._progress.note(self._needs.hide(text))

    def warn(self, text: str) -> None:
        self._progress.warn(self._needs.hide(text))

    @contextmanager
    def task(self, title: str, unit: Literal["bytes", "items"] = "items") -> Iterator[Advance]:
        with self._progress.task(title, unit) as advance:
            yield advance
