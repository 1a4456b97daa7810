"""The file names in a diff's headers, as git and the diff tools write them."""

import codecs
import re

_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_TIME = re.compile(rb"\t.*| +\d{4}-\d\d-\d\d \d\d:\d\d.*")
_EPOCH = re.compile(rb"\b19(69|70)\b")
_GIT_PREFIX = re.compile(r"^[abciow12]/")


def unquote(name: bytes) -> str:
    if re.fullmatch(_QUOTED, name):
        name = codecs.escape_decode(name[1:-1])[0]
    parts = name.decode(errors="replace").replace("\\", "/").split("/")
    return "/".join(part for at, part in enumerate(parts) if part != "." and (part or not at))


def header_name(text: bytes) -> tuple[str | None, bool]:
    """The name after `---` or `+++`, and whether its date is the one that `diff -N` gives to a
    file that is not there."""
    time = _TIME.search(text)
    name = unquote(text[: time.start()] if time else text.rstrip())
    return None if name == "/dev/null" else name, bool(time and _EPOCH.search(time[0]))


def git_path(text: bytes) -> str | None:
    """The path that follows `diff --git` twice. It may hold spaces and have no quotes."""
    for space in re.finditer(b" ", text):
        old, new = unquote(text[: space.start()]), unquote(text[space.end() :])
        if old == new:
            return new
        if "/" in new and old.partition("/")[2] == new.partition("/")[2]:
            return new.partition("/")[2]
    return None


def readings(old: str | None, new: str | None) -> list[str]:
    """The paths that a pair of names may mean, the likeliest first."""
    names = [name for name in (new, old) if name]
    if all(_GIT_PREFIX.match(name) for name in names):
        return list(dict.fromkeys(name[2:] for name in names))
    if old and new and old != new:  # Two copies of a tree, or a file and its backup.
        shared: list[str] = []
        for ours, theirs in zip(old.split("/")[::-1], new.split("/")[::-1], strict=False):
            if ours != theirs:
                break
            shared.insert(0, ours)
        names = ["/".join(shared)] * bool(shared) + names
    return list(dict.fromkeys(names))
