"""Keeping credentials out of everything that jaxbuild prints or stores."""

import re
from urllib.parse import urlsplit, urlunsplit

_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(/[^\s?'\"]*)\?[^\s'\"]*=[^\s'\")]*")


def redact(text: str) -> str:
    """Hide the user, password and query of every address in `text`."""
    if "@" in text:
        text = _USER_INFO.sub("****@", text)
    return _QUERY.sub(r"\1?****", text) if "?" in text else text


def public_url(url: str) -> str:
    """The address without its user, password, query or fragment."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
