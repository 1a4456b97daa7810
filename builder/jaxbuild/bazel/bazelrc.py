"""Handing Bazel its options, logins and mirrors, in files that no shell reads."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxbuild.bazel.site import netrc_entry, shown
from jaxbuild.fetching.settings import Settings
from jaxbuild.support.redaction import public_url

NAME = ".jaxbuild.bazelrc"

BASE_OPTIONS = (
    "--output_user_root={output_root}",
    "--output_base={output_base}",
    # Ends a server that is left behind if jaxbuild itself is killed.
    "--max_idle_secs=120",
    "--color=no",
    "--curses=no",
    "--show_progress_rate_limit=2",
    # It would print every option into the log, secrets included.
    "--noannounce_rc",
    # Otherwise PATH is part of each action's key, and no two machines share a cache.
    "--incompatible_strict_action_env",
)

_STARTUP = re.compile(r"--(output_user_root|output_base|max_idle_secs|host_jvm_args)=")


def line_for(option: str) -> str:
    """Bazel splits a line at spaces, ends it at `#`, and reads `\\` as an escape even in quotes."""
    word = option
    if re.search(r"""[\s"'#\\]""", option):
        word = '"' + re.sub(r'(["\\])', r"\\\1", option) + '"'
    return f"{'startup' if _STARTUP.match(option) else 'build'} {word}"


def download_options(settings: Settings, folder: Path) -> list[str]:
    """Make Bazel's own downloads, which it checks against the tree's hashes, follow `settings`."""
    options = ["--experimental_repository_disable_download"] if settings.offline else []
    if rules := mirror_rules(settings.mirrors):
        config = folder / "mirrors.cfg"
        config.write_bytes("".join(f"{rule}\n" for rule in rules).encode())
        options.append(f"--experimental_downloader_config={config.as_posix()}")
    return options


def mirror_rules(mirrors: Iterable[tuple[str, str]]) -> list[str]:
    """Bazel matches an address without its scheme, and would use every rule that fits."""
    rules: list[str] = []
    earlier = ""
    for start, replacement in mirrors:
        if start.startswith("http") and replacement.startswith("http"):
            prefix = re.escape(start.partition("://")[2])
            target = re.sub(r"([$\\])", r"\\\1", public_url(replacement))
            rules.append(f"rewrite {earlier}{prefix}(.*) {target}$1")
            earlier += f"(?!{prefix})"
    return rules


@contextmanager
def configured(tree: Path, options: Sequence[str]) -> Iterator[None]:
    """Give these options to any Bazel that runs in `tree`. Afterwards the file holds no secret."""
    with (tree / ".bazelrc").open("ab") as stream:
        stream.write(f"\nimport %workspace%/{NAME}\n".encode())
    try:
        _write_private(tree / NAME, map(line_for, options))
        yield
    finally:
        _write_private(tree / NAME, (line_for(o) for o in options if shown(o) == o))


@contextmanager
def logged_in(
    addresses: Iterable[str], path: Path, environ: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Yield the variables that give Bazel the logins in `addresses`, beside the user's own."""
    entries = list(filter(None, map(netrc_entry, addresses)))
    try:
        if entries:
            own = Path(environ.get("NETRC") or Path.home() / ".netrc")
            with suppress(OSError):
                entries = _merged(os.fsdecode(own.read_bytes()), entries)
            _write_private(path, entries)
        yield {"NETRC": str(path)} if entries else {}
    finally:
        path.unlink(missing_ok=True)


def _merged(own: str, entries: Sequence[str]) -> list[str]:
    """For Bazel a host's last entry wins, and nothing counts after a `default` one."""
    hosts, *default = re.split(r"(?m)^(?=\s*default\b)", own, maxsplit=1)
    return [hosts, "", *entries, *default]


def _write_private(path: Path, lines: Iterable[str]) -> None:
    path.unlink(missing_ok=True)
    path.touch(0o600)
    path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
