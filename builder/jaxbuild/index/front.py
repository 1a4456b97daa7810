"""The front page: one file that holds its style, its script and a summary of every set."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from jaxbuild.index.records import Entry, File, version_of


def render_front_page(entries: Sequence[Entry]) -> str:
    newest_first = sorted(entries, key=lambda e: (version_of(e.release), e.added), reverse=True)
    data = json.dumps([_summary(entry) for entry in newest_first], separators=(",", ":"))
    channels = sorted({entry.channel for entry in entries if entry.status == "passed"})
    style, script = _asset("front.css"), _asset("front.js")
    return Template(_asset("front.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # Nothing in the data may close its <script> element. One set a line keeps diffs small.
        data=data.replace("<", "\\u003c").replace('},{"name":', '},\n{"name":'),
        indexes="\n".join(
            f'<li><a href="{channel}/simple/">{channel}/simple/</a>'
            f' · <a href="{channel}/links.html">flat page</a></li>'
            for channel in channels
        ),
    )


def _summary(entry: Entry) -> dict[str, object]:
    return {
        "name": entry.name,
        "platform": entry.platform,
        "release": entry.release,
        "python": entry.python,
        "state": entry.status if entry.yanked is None else "yanked",
        "evidence": entry.evidence,
        "night": entry.night.isoformat() if entry.is_nightly else None,
        "pins": entry.pins,
        "ours": [file.name for file in entry.files if _only_here(file)],
    }


def _only_here(file: File) -> bool:
    """Whether a lock file must take it from this index.

    The rest come from the default index, which has them for every Python and system.
    """
    version = version_of(file.version)
    return bool(file.stored_as or (file.url and (version.is_devrelease or version.local)))


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """For the page's Content-Security-Policy, which lets nothing else run or load."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
