"""HTTP with the user's proxy, certificates and credentials, and with retries."""

import threading
import warnings
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import quote, unquote_to_bytes, urlsplit, urlunsplit

import requests
import truststore
import urllib3

from jaxbuild.support.errors import (
    BadInput,
    DownloadFailed,
    Forbidden,
    Interrupted,
    MachineLacks,
    NotFound,
    Unreachable,
)
from jaxbuild.support.urls import public_url
from jaxbuild.tools.download.settings import Settings

T = TypeVar("T")

_BUSY = frozenset({408, 425, 429, 500, 502, 503, 504})
_LONGEST_WAIT = 60


class Http:
    def __init__(self, settings: Settings) -> None:
        truststore.inject_into_ssl()  # Like pip, trust the system's certificates as well.
        self._settings = settings
        self._stopping = threading.Event()
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "jaxbuild"
        self._session.hooks["response"].append(_check_redirect)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=32))
        self._logins: dict[str, tuple[bytes, bytes]] = {}
        self._asked: set[str] = set()
        self._asking = threading.Lock()
        places = (settings.index_url or "", *settings.extra_index_urls, *settings.find_links)
        self._places = [self._without_login(url) for url in places]
        if settings.trusted_hosts:
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)

    def close(self) -> None:
        """Also ends the work of other threads, at their next step."""
        self._stopping.set()
        self._session.close()

    def check_open(self) -> None:
        if self._stopping.is_set():
            raise Interrupted("Interrupted.", "Run the command again.")

    def get(
        self,
        url: str,
        read: Callable[[requests.Response], T],
        headers: Callable[[], Mapping[str, str]] = dict,
    ) -> T:
        """Request `url` and `read` the answer, again after a transient failure in either."""
        shown = public_url(self._settings.mirrored(url))
        if self._settings.offline:
            raise DownloadFailed(
                f"{shown} is not in the cache.", "Run the same command once without --offline."
            )
        attempt = 0
        while True:
            self.check_open()
            try:
                with self._send(url, headers()) as response:
                    _check_status(response, shown)
                    return read(response)
            except UnicodeEncodeError as error:
                raise BadInput(
                    f"Cannot fetch {shown}: a character in the credentials cannot be sent.",
                    "The proxy's credentials and those in ~/.netrc must be Latin-1, as for pip.",
                ) from error
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                lasting = isinstance(error, ValueError | requests.exceptions.SSLError)
                if lasting or attempt >= self._settings.retries:
                    raise _failure(shown, error) from error
                wait = max(0.1 * 2**attempt, _wait_asked_for(error))
                self._stopping.wait(min(wait, _LONGEST_WAIT))
                attempt += 1

    def with_credentials(self, url: str) -> str:
        """An index's URL for another program, with the credentials that the keyring gave."""
        bare = self._without_login(url)
        origin = _origin(bare)
        if origin not in self._asked or origin not in self._logins:
            return url
        user, password = self._logins[origin]
        return bare.replace("://", f"://{quote(user, '')}:{quote(password, '')}@", 1)

    def _send(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        url = self._without_login(self._settings.mirrored(url))
        sent = self._logins.get(_origin(url))
        response = self._request(url, headers, sent)
        if response.status_code != 401:
            return response
        found = self._from_keyring(url)
        if found is None or found == sent:
            return response
        response.close()
        return self._request(url, headers, found)

    def _from_keyring(self, url: str) -> tuple[bytes, bytes] | None:
        """Each host is looked up once, and only if its URL has no password."""
        origin, provider = _origin(url), self._settings.keyring_provider
        with self._asking:
            user, password = self._logins.get(origin, (b"", b""))
            if origin not in self._asked and not password and provider != "disabled":
                self._asked.add(origin)
                name = user.decode(errors="replace") or None
                found = _ask_keyring(self._index_of(url), name, provider)
                if found:
                    self._logins[origin] = (found[0].encode(), found[1].encode())
            return self._logins.get(origin)

    def _index_of(self, url: str) -> str:
        """The user's index that holds `url`, or else the first on its host, or else that host."""
        origin = _origin(url)
        on_host = [place for place in self._places if _origin(place) == origin]
        for place in on_host:
            if url.startswith(place):
                return place
        return on_host[0] if on_host else origin

    def _request(
        self, url: str, headers: Mapping[str, str], login: tuple[bytes, bytes] | None
    ) -> requests.Response:
        settings = self._settings
        parts = urlsplit(url)
        verify: str | bool = settings.cert or True
        if parts.hostname in settings.trusted_hosts or parts.netloc in settings.trusted_hosts:
            verify = False
        auth = requests.auth.HTTPBasicAuth(*login) if login else None
        proxies = {"http": settings.proxy, "https": settings.proxy} if settings.proxy else None
        # requests drops the login when a redirect leads to another host.
        return self._session.get(
            url,
            headers=headers,
            auth=auth,
            proxies=proxies,
            verify=verify,
            cert=settings.client_cert,
            timeout=settings.timeout,
            stream=True,
        )

    def _without_login(self, url: str) -> str:
        """Move a URL's credentials into memory, for that origin alone, so no link inherits them."""
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        bare = urlunsplit(parts._replace(netloc=host))
        if parts.username is not None and _origin(bare) not in self._asked:
            # As bytes, since requests would refuse text outside Latin-1.
            user = unquote_to_bytes(parts.username)
            password = unquote_to_bytes(parts.password or "")
            self._logins[_origin(bare)] = (user, password)
        return bare


def _ask_keyring(index: str, user: str | None, provider: str) -> tuple[str, str] | None:
    """People store credentials under the index's URL or under its host, and pip reads both."""
    from unearth.auth import KeyringCliProvider, get_keyring_auth

    program = KeyringCliProvider("keyring")
    ask = program.get_auth_info if provider == "subprocess" else get_keyring_auth
    try:
        return ask(index, user) or ask(urlsplit(index).netloc, user)
    except (OSError, ValueError) as error:
        raise MachineLacks(
            "keyring-provider is set to subprocess, but no working `keyring` is on PATH.",
            "Install or upgrade it, for example with `pipx install keyring`.",
        ) from error


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


def _check_redirect(response: requests.Response, **_: object) -> None:
    """requests would raise a bare ValueError."""
    try:
        urlsplit(response.headers.get("Location", ""))
    except ValueError as error:
        response.close()
        raise DownloadFailed(
            f"{public_url(response.url)} redirects to a URL that is not valid.",
            "Check the URL, and the server's settings.",
        ) from error


def _check_status(response: requests.Response, shown: str) -> None:
    status = response.status_code
    answer = f"the server answered {status} {response.reason}"
    if status in _BUSY:
        raise requests.HTTPError(answer, response=response)  # Another try may not meet it.
    if status in (404, 410):
        raise NotFound(f"Cannot fetch {shown}: {answer}.", "Check the URL.")
    if status in (401, 403, 407):
        kind = Forbidden if status == 403 else DownloadFailed
        raise kind(
            f"Cannot fetch {shown}: {answer}.",
            "Give valid credentials in the index's or proxy's URL, in ~/.netrc or in a keyring.",
        )
    # A range that cannot be met is for the reader to deal with.
    if status >= 400 and status != 416:
        raise DownloadFailed(f"Cannot fetch {shown}: {answer}.", "Check the URL.")


def _wait_asked_for(error: Exception) -> int:
    """The seconds that a busy server wants before the next try."""
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return 0
    retry_after = error.response.headers.get("Retry-After", "")
    return int(retry_after) if retry_after.isdecimal() else 0


def _failure(shown: str, error: Exception) -> Unreachable:
    if isinstance(error, requests.exceptions.InvalidURL | urllib3.exceptions.LocationParseError):
        # Their own words would quote the start of a password.
        return Unreachable(
            f"Cannot fetch {shown}: its URL or the proxy's URL is not valid.",
            "Check HTTPS_PROXY and HTTP_PROXY; percent-encode special characters in a password.",
        )
    cause = _root_cause(error)
    reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    if isinstance(error, requests.exceptions.SSLError):
        remedy = "Name your network's certificate with pip's cert setting or PIP_CERT."
    else:
        remedy = "Check the network and the proxy, then run it again; --offline uses the cache."
    return Unreachable(f"Cannot fetch {shown}: {reason}.", remedy)


def _root_cause(error: BaseException) -> BaseException:
    while True:
        deeper = error.__cause__ or error.__context__
        if not deeper:
            return error
        error = deeper
