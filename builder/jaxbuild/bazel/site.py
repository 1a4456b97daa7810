"""Where a build runs, and on which farm. None of it changes the wheels, and some is secret."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from jaxbuild.errors import BadInput
from jaxbuild.support.redaction import public_url, redact

_LEAVES_OUTPUT_ALONE = re.compile(
    r"--(no)?(experimental_)?(remote_\w+|bes_\w+|tls_\w+|google_\w+|credential_helper\w*"
    r"|jobs|local_\w*resources|disk_cache\w*|repository_cache|repository_disable_download|distdir"
    r"|host_jvm_args|keep_going|subcommands|sandbox_debug|profile)(=|$)"
)
_HEADER = re.compile(r"(--\w*header=).*")
# A farm's workers do not use this machine's memory, which is what sizes the jobs otherwise.
_REMOTE_JOBS = 64


@dataclass(frozen=True)
class Site:
    bazel: Path | None = None
    """The user's own Bazel or bazelisk."""
    output_root: Path | None = None
    remote_cache: str | None = field(default=None, repr=False)
    remote_executor: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        _check_address("--remote-cache", self.remote_cache, ("grpc", "grpcs", "http", "https"))
        _check_address("--remote-executor", self.remote_executor, ("grpc", "grpcs"))

    @property
    def addresses(self) -> list[str]:
        """With their logins."""
        return [address for address in (self.remote_cache, self.remote_executor) if address]

    @property
    def options(self) -> list[str]:
        """Without logins, since Bazel copies its options into logs of its own."""
        options = [f"--remote_cache={public_url(self.remote_cache)}"] if self.remote_cache else []
        if not self.remote_executor:
            return [*options, "--jobs={jobs}"]
        return [
            *options,
            f"--remote_executor={public_url(self.remote_executor)}",
            f"--jobs={_REMOTE_JOBS}",
            # JAX's own settings keep every action on this machine.
            "--spawn_strategy=remote,local",
            "--strategy=Genrule=remote,local",
        ]


def changes_output(option: str) -> bool:
    return not _LEAVES_OUTPUT_ALONE.match(option)


def shown(option: str) -> str:
    """A user's Bazel option without its secrets."""
    header = _HEADER.fullmatch(option)
    return f"{header[1]}****" if header else redact(option)


def netrc_entry(address: str) -> str | None:
    """The address's login as Bazel reads logins, if it has one that can be written so."""
    parts = urlsplit(address)
    user, password = (unquote(word or "") for word in (parts.username, parts.password))
    if all(re.fullmatch(r"[^\s#]\S*", word) for word in (user, password)):
        return f"machine {parts.hostname} login {user} password {password}"
    return None


def _check_address(option: str, address: str | None, schemes: tuple[str, ...]) -> None:
    if address is None:
        return
    try:
        parts = urlsplit(address)
        usable = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    # A login with an unescaped slash would be taken for a host and a path, and so be shown.
    if not usable or re.search(r"[\s?#{}]", address) or "@" in parts.path:
        raise BadInput(
            f"The address given to {option} is not valid.",
            f"Write it as {schemes[0]}://host:port, with {' or '.join(schemes)}, and no query. "
            "Put any user:password@ before the host, with special characters percent-encoded.",
        )
    if parts.username is not None and not netrc_entry(address):
        raise BadInput(
            f"Bazel cannot be given the login in {option}.",
            "Give both a user and a password, with no spaces. A token can go in "
            "--bazel-option=--remote_header=NAME=VALUE.",
        )
