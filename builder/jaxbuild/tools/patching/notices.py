"""The line that tells a reader of a file which patch changed it, as Apache-2.0 asks.

It goes last, where it moves no line of a traceback and cannot come before a shebang or an
encoding. Edits see a file without its notices.
"""

import re
from pathlib import PurePosixPath

_HASH = """.bash .bazel .bazelrc .build .bzl .cfg .cmake .pbtxt .ps1 .pxd .py .pyi .pyx .sh .toml
    .yaml .yml build cmakelists.txt dockerfile makefile workspace"""
_SLASHES = ".c .cc .cpp .cu .cuh .cxx .h .hpp .inc .js .mlir .proto .rs .td"
_COMMENTS = {
    **dict.fromkeys(_HASH.split(), "# {}"),
    **dict.fromkeys(_SLASHES.split(), "// {}"),
    **dict.fromkeys((".html", ".md", ".xml"), "<!-- {} -->"),
}
_NOTICE = re.compile(
    rb"(#|//|<!--) Modified by the jaxbuild patch [^\r\n]+ \([0-9a-f]{8}\)\.( -->)?\r?\n?"
)


def notice_for(name: str, digest: str) -> str:
    """The digest tells two patches of one name apart. The text is ASCII, to suit any encoding."""
    safe = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)
    return f"Modified by the jaxbuild patch {safe} ({digest[:8]})."


def line_ending(data: bytes) -> bytes:
    """The ending of most of a file's lines."""
    return b"\r\n" if 2 * data.count(b"\r\n") > data.count(b"\n") else b"\n"


def split_notices(data: bytes) -> tuple[bytes, list[bytes]]:
    """A file as it was before its notices were added, and those."""
    body = data
    notices: list[bytes] = []
    while True:
        last_line_start = body.rfind(b"\n", 0, -1) + 1
        if not _NOTICE.fullmatch(body, last_line_start):
            break
        notices.insert(0, body[last_line_start:].rstrip())
        body = body[:last_line_start]
    if notices and not data.endswith(b"\n"):
        body = body.removesuffix(b"\n").removesuffix(b"\r")
    return body, notices


def join_notices(body: bytes, notices: list[bytes]) -> bytes:
    """A file with no final newline keeps that trait, so that splitting restores it."""
    ending = line_ending(body)
    if body and not body.endswith(b"\n"):
        return body + b"".join(ending + notice for notice in notices)
    return body + b"".join(notice + ending for notice in notices)


def with_notice(path: str, data: bytes, notice: str) -> bytes:
    """Files of a type that has no comments, or that we do not know, stay as they are."""
    name = PurePosixPath(path.lower())
    comment = _COMMENTS.get(name.name) or _COMMENTS.get(name.suffix)
    if not comment and re.match(rb"#!.*\b(python|(ba)?sh\b)", data):
        comment = "# {}"
    if not comment or b"\0" in data:
        return data
    body, notices = split_notices(data)
    return join_notices(body, [*notices, comment.format(notice).encode()])
