"""The index's HTML: the pages that installers read, and the front page for people."""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from jaxbuild import VERSION
from jaxbuild.formats.index_records import File, SetSummary, version_of
from jaxbuild.support.files import key_of
from jaxbuild.workflows.index.install_lines import TOOLS, Lines, constraints_page, constraints_text
from jaxbuild.workflows.index.pins import Choice, newest_builds, sets_around

Page = Callable[[], Iterable[str]]
"""Gives a page's text in pieces, since a large index's pages do not fit in memory together."""

OLDER_SETS = "older-sets.js"
PAGE_PATTERNS = (
    "simple/index.html",
    "simple/*/index.html",
    "links.html",
    "nightly/simple/index.html",
    "nightly/simple/*/index.html",
    "nightly/links.html",
)
"""Every page under a platform's folder."""

# The site does not know where it is served, so the front page puts its own URL in place of this.
_SITE_URL = "{site}/"
# About 600 kB of the front page.
_MOST_SETS_AT_FIRST = 1500


def render_pages(root: Path, entries: Iterable[SetSummary]) -> Iterator[tuple[str, Page]]:
    """Each page with its path. No page comes before one that it links to."""
    shown = [entry for entry in entries if not entry.pruned]
    shown.sort(key=lambda entry: (entry.added, entry.name))
    releases = defaultdict(list)
    for entry in shown:
        releases[entry.release].append(entry)
    stamps = {release: _stamp(peers) for release, peers in releases.items()}
    channels = defaultdict(list)
    for entry in shown:
        if entry.constraints:
            yield constraints_page(entry), partial(constraints_text, entry)
        peers, stamp = releases[entry.release], stamps[entry.release]
        yield f"records/{entry.name}.js", partial(_record_script, root, entry, peers, stamp)
        if entry.status == "passed":
            channels[entry.channel].append(entry)
    for channel, members in channels.items():
        yield from _channel_pages(channel, members)
    shown.sort(key=lambda entry: (version_of(entry.release), entry.added), reverse=True)
    depth, recent, older = _split_by_age(shown)
    if older:
        yield OLDER_SETS, partial(_older_sets_script, older)
    yield "index.html", lambda: [_front_page(recent, depth, sorted(channels))]


def is_stamped(name: str) -> bool:
    """Whether the page's first piece decides all the rest, which is slow to make."""
    return name.startswith("records/") and name.endswith(".js")


def _stamp(peers: list[SetSummary]) -> str:
    """A digest of all that the install lines of a release's sets are made from."""
    sets = [(peer.name, peer.on_offer, peer.pins, peer.constraints, peer.files) for peer in peers]
    return key_of(VERSION, repr(sets))


def _record_script(
    root: Path, entry: SetSummary, peers: list[SetSummary], stamp: str
) -> Iterator[str]:
    """A page that is opened as a file may load a script, but not JSON."""
    record = (root / f"records/{entry.name}.json").read_text(encoding="utf-8")
    yield f"// {stamp}\naddRecord({record},"
    lines = _install_lines(entry, peers) if entry.on_offer else None
    yield f"{json.dumps(lines, default=vars)});\n"


def _install_lines(entry: SetSummary, peers: list[SetSummary]) -> dict[str, Lines]:
    """`peers` are all the sets of its release."""
    newest = newest_builds(peers)
    withdrawn = [peer.listing for peer in peers if not peer.on_offer]
    lock = Choice(sets_around(entry, newest), _SITE_URL, withdrawn=withdrawn)
    same_python = [peer for peer in lock.sets if peer.python == entry.python]
    choices = {
        "pip": Choice([entry], _SITE_URL),
        "uv": lock,
        "poetry": lock,
        "pixi": replace(lock, sets=same_python, pythons=[entry.python]),
    }
    return {tool: TOOLS[tool](choice) for tool, choice in choices.items()}


def _older_sets_script(entries: list[SetSummary]) -> Iterator[str]:
    yield "addOlderSets("
    yield from _summaries(entries)
    yield ");\n"


def _split_by_age(entries: list[SetSummary]) -> tuple[int, list[SetSummary], list[SetSummary]]:
    """How many of each channel's newest releases fit on the front page, their sets, and the rest.

    `entries` has the newest first. The number is 0 if all of them fit.
    """
    if len(entries) <= _MOST_SETS_AT_FIRST:
        return 0, entries, []
    # A set's age is the number of newer releases in its channel.
    channels: dict[str, dict[str, int]] = defaultdict(dict)
    ages = []
    for entry in entries:
        releases = channels[entry.channel]
        if entry.release not in releases:
            releases[entry.release] = len(releases)
        ages.append(releases[entry.release])
    depth = max(sorted(ages)[_MOST_SETS_AT_FIRST], 1)
    recent, older = [], []
    for entry, age in zip(entries, ages, strict=True):
        if age < depth:
            recent.append(entry)
        else:
            older.append(entry)
    if not older:
        return 0, recent, []
    return depth, recent, older


def _front_page(entries: list[SetSummary], depth: int, channels: list[str]) -> str:
    style, script = _asset("front.css"), _asset("operations.js") + _asset("front.js")
    return Template(_asset("front.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data="".join(_summaries(entries)),
        depth=depth,
        indexes="\n".join(
            f'<li><a href="{channel}/simple/">{channel}/simple/</a>'
            f' · <a href="{channel}/links.html">flat page</a></li>'
            for channel in channels
        ),
    )


def _summaries(entries: list[SetSummary]) -> Iterator[str]:
    """A JSON array. One set a line keeps diffs small, and nothing in it can close a <script>."""
    yield "["
    for number, entry in enumerate(entries):
        text = json.dumps(_summary(entry), separators=(",", ":")).replace("<", "\\u003c")
        yield f",\n{text}" if number else text
    yield "]"


def _summary(entry: SetSummary) -> dict[str, object]:
    return {
        "name": entry.name,
        "platform": entry.platform,
        "release": entry.release,
        "python": entry.python,
        "state": entry.status if entry.yanked is None else "yanked",
        "evidence": entry.evidence,
        "conformance": entry.conformance,
        "night": entry.night.isoformat() if entry.is_nightly else None,
    }


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """For the page's Content-Security-Policy, which lets nothing else run or load."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _channel_pages(channel: str, entries: list[SetSummary]) -> Iterator[tuple[str, Page]]:
    files, yanked = _listed_files(entries)
    projects = defaultdict(list)
    for file in files:
        projects[file.name].append(file)

    def page_of_links(title: str, root: str, names: Iterable[str]) -> Page:
        return lambda: _page(title, links(root, names))

    def links(root: str, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            for file in projects[name]:
                yield _link(file, root, yanked[file.file])

    up = "../" * (channel.count("/") + 1)
    # jax is a set's first wheel. Its page goes last, so that what it requires is there before it.
    for project in reversed(projects):
        page = page_of_links(project, f"{up}../../", [project])
        yield f"{channel}/simple/{project}/index.html", page
    names = [f'<a href="{project}/">{project}</a>' for project in sorted(projects)]
    yield f"{channel}/simple/index.html", partial(_page, channel, names)
    yield f"{channel}/links.html", page_of_links(channel, up, projects)


def _listed_files(entries: list[SetSummary]) -> tuple[Iterable[File], dict[str, str | None]]:
    """Each file once, and by its name the reason why it is yanked."""
    files: dict[str, File] = {}
    yanked: dict[str, str | None] = {}
    for entry in entries:
        for file in entry.files:
            known = files.get(file.file)
            is_better = not known or (file.stored_as and not known.stored_as)
            if file.url and is_better:
                files[file.file] = file
            # A file is yanked only when every set that has it is.
            if file.file not in yanked or yanked[file.file] is not None:
                yanked[file.file] = entry.yanked
    return files.values(), yanked


def _link(file: File, root: str, yanked: str | None) -> str:
    assert file.url
    url = file.url if "://" in file.url else root + file.url
    metadata = f"sha256={file.metadata_sha256}" if file.metadata_sha256 else None
    attributes = {
        "href": f"{url}#sha256={file.sha256}",
        "data-requires-python": file.requires_python or None,
        # PEP 714 renamed the attribute; installers from before it know only the second.
        "data-core-metadata": metadata,
        "data-dist-info-metadata": metadata,
        "data-yanked": yanked,
        "data-upload-time": file.uploaded,
    }
    written = (f'{key}="{escape(text)}"' for key, text in attributes.items() if text is not None)
    return f"<a {' '.join(written)}>{file.file}</a>"


def _page(title: str, links: Iterable[str]) -> Iterator[str]:
    yield (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="pypi:repository-version" content="1.0">\n'
        f"<title>{title}</title>\n</head>\n<body>\n"
    )
    for number, link in enumerate(links):
        yield f"<br>\n{link}" if number else link
    yield "\n</body>\n</html>\n"
