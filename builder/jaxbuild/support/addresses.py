"""Refusing a malformed address, without showing the password that it may hold."""

import re
from collections.abc import Collection
from urllib.parse import urlsplit

from jaxbuild.errors import BadInput

_WEB = ("http", "https")
_HOST_AFTER_LOGIN = re.compile(r"@([^/]*[.:]|localhost)")


def check_address(text: str, what: str = "This", schemes: Collection[str] = (*_WEB, "file")) -> str:
    """`what` names the setting. The text is not shown: redaction needs a well-formed address."""
    if not _is_valid(text, schemes):
        raise BadInput(
            f"{what} is not a valid address.",
            "Begin it with https://, and percent-encode special characters in a password.",
        )
    return text


def _is_valid(text: str, schemes: Collection[str]) -> bool:
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        return False
    if parts.scheme not in schemes:
        return False
    if parts.scheme == "file":
        return True
    # A /, ? or # in a password ends the host early, so the login would be taken for a host and
    # a path. A path may hold an @ of its own, as Azure's `feed@Local` does.
    could_be_login = ":" in parts.netloc or "." not in parts.netloc
    cut = could_be_login and _HOST_AFTER_LOGIN.search(parts.path + parts.query + parts.fragment)
    return bool(parts.hostname) and port != 0 and not cut
