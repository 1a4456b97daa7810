"""Refusing a malformed URL, and keeping credentials out of all that jaxbuild prints or stores."""

import re
from collections.abc import Collection, Sequence
from urllib.parse import urlsplit, urlunsplit

from jaxbuild.support.errors import BadInput

_NOT_PLAIN = re.compile(r"[\s?#{}]|://[^/]*/.*@")
_HOST_AFTER_LOGIN = re.compile(r"@([^/]*[.:]|localhost)")
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
# These two stop before an escaped quote, so that a line of JSON stays valid.
_QUERY = re.compile(r"""(/[^\s?'"/]*)\?[^\s'"]*=(?:[^\s'")\\]|\\[^\s"])*""")
_HEADER = re.compile(r"""(--\w*header=)(?:[^\n'"\\]|\\[^\n"])+""")
_SECRET_VARIABLE = re.compile(
    r"""(--\w*env=\w*(?:TOKEN|SECRET|PASSWORD|CREDENTIAL|API_?KEY|ACCESS_KEY)\w*=)[^\s'"\\]+""",
    re.IGNORECASE,
)


def check_address(
    text: str,
    what: str = "This",
    schemes: Sequence[str] = ("https", "http", "file"),
    *,
    plain: bool = False,
) -> str:
    """`what` names the setting. The text is not shown: redaction needs a well-formed address.

    A `plain` one goes into another program's options. It has no query, spaces or braces, and no @
    after the host.
    """
    is_too_elaborate = plain and _NOT_PLAIN.search(text)
    if _is_valid(text, schemes) and not is_too_elaborate:
        return text
    advice = "Begin it with " + " or ".join(f"{scheme}://" for scheme in schemes)
    if plain:
        advice += ", with no query"
    raise BadInput(
        f"{what} is not a valid URL.",
        f"{advice}. Special characters in a password must be percent-encoded.",
    )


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
    if could_be_login and _HOST_AFTER_LOGIN.search(parts.path + parts.query + parts.fragment):
        return False
    return bool(parts.hostname) and port != 0


def redact(text: str) -> str:
    """Hide the user, password and query of every URL in `text`, and the secrets given to Bazel."""
    if "env=" in text:
        text = _SECRET_VARIABLE.sub(r"\1****", text)
    if "header=" in text:
        text = _HEADER.sub(r"\1****", text)
    if "@" in text:
        text = _USER_INFO.sub("****@", text)
    if "?" in text:
        text = _QUERY.sub(r"\1?****", text)
    return text


def public_url(url: str) -> str:
    """The address without its user, password, query or fragment."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
