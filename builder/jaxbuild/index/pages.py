"""The pages that installers read. A static host never serves the JSON form, so HTML has it all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape

from jaxbuild.index.front import render_front_page
from jaxbuild.index.records import Entry, File

PAGE_PATTERNS = tuple(
    f"{channel}{page}"
    for channel in ("", "nightly/")
    for page in ("simple/index.html", "simple/*/index.html", "links.html")
)
"""Every page under a platform's folder."""


def render_pages(entries: Iterable[Entry]) -> dict[str, str]:
    """Each page's text by its path. No page comes before one that it links to."""
    shown = sorted((e for e in entries if not e.pruned), key=lambda e: (e.added, e.name))
    channels = defaultdict(list)
    for entry in shown:
        if entry.status == "passed":
            channels[entry.channel].append(entry)
    pages: dict[str, str] = {}
    for channel, members in channels.items():
        pages.update(_channel_pages(channel, members))
    pages["index.html"] = render_front_page(shown)
    return pages


def _channel_pages(channel: str, entries: list[Entry]) -> Iterator[tuple[str, str]]:
    projects = _links_by_project(entries)
    up = "../" * (channel.count("/") + 1)
    # jax is a set's first wheel. Its page goes last, so that what it requires is there before it.
    for project, links in reversed(projects.items()):
        yield f"{channel}/simple/{project}/index.html", _page(project, _at(f"{up}../../", links))
    names = [f'<a href="{project}/">{project}</a>' for project in sorted(projects)]
    yield f"{channel}/simple/index.html", _page(channel, names)
    everything = [link for links in projects.values() for link in links]
    yield f"{channel}/links.html", _page(channel, _at(up, everything))


def _links_by_project(entries: list[Entry]) -> dict[str, list[str]]:
    files: dict[str, File] = {}
    yanked: dict[str, str | None] = {}
    for entry in entries:
        for file in entry.files:
            known = files.get(file.file)
            if file.url and (not known or (file.stored_as and not known.stored_as)):
                files[file.file] = file
            # A file is yanked only when every set that has it is.
            if yanked.get(file.file, "") is not None:
                yanked[file.file] = entry.yanked
    projects = defaultdict(list)
    for name, file in files.items():
        projects[file.name].append(_link(file, yanked[name]))
    return projects


def _link(file: File, yanked: str | None) -> str:
    """The link from its address on, since what goes before that depends on the page."""
    link = f'{escape(file.url or "")}#sha256={file.sha256}"'
    if file.requires_python:
        link += f' data-requires-python="{escape(file.requires_python)}"'
    if digest := file.metadata_sha256:
        # PEP 714 renamed the attribute; installers from before it know only the second.
        link += f' data-core-metadata="sha256={digest}" data-dist-info-metadata="sha256={digest}"'
    if yanked is not None:
        link += f' data-yanked="{escape(yanked)}"'
    return f'{link} data-upload-time="{escape(file.uploaded)}">{file.file}</a>'


def _at(root: str, links: list[str]) -> list[str]:
    return [
        f'<a href="{"" if link.startswith(("http://", "https://")) else root}{link}'
        for link in links
    ]


def _page(title: str, links: list[str]) -> str:
    body = "<br>\n".join(links)
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="pypi:repository-version" content="1.0">\n'
        f"<title>{title}</title>\n</head>\n<body>\n{body}\n</body>\n</html>\n"
    )
