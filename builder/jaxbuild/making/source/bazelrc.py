"""What Bazel is told: the user's settings, the command, and the files that carry its options."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxbuild.formats.catalog.source_table import Era, Source
from jaxbuild.formats.request import SourceOptions, netrc_entry
from jaxbuild.support.errors import BadInput
from jaxbuild.support.urls import public_url, redact
from jaxbuild.support.wording import suggest
from jaxbuild.tools.download.settings import Settings

_LEAVES_OUTPUT_ALONE = re.compile(
    r"--(no)?(experimental_)?(remote_\w+|bes_\w+|tls_\w+|google_\w+|credential_helper\w*"
    r"|jobs|local_\w*resources|disk_cache\w*|repository_cache|repository_disable_download|distdir"
    r"|host_jvm_args|keep_going|subcommands|sandbox_debug|profile)(=|$)"
)
_HEADER = re.compile(r"(--\w*header=).*")
# Remote workers do not use this machine's memory, which is what sizes the jobs otherwise.
_REMOTE_JOBS = 64
_PLACEHOLDER = re.compile(r"\{([a-z][a-z0-9_]*)\}")
_PEP_517 = ("-I", "-m", "build", "--wheel", "--no-isolation", "--outdir={output_path}")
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


def job_options(source: SourceOptions) -> list[str]:
    """Where Bazel does its work. No logins, since Bazel copies its options into its own logs."""
    options = []
    if source.remote_cache:
        options.append(f"--remote_cache={public_url(source.remote_cache)}")
    if not source.remote_executor:
        return [*options, "--jobs={jobs}"]
    return [
        *options,
        f"--remote_executor={public_url(source.remote_executor)}",
        f"--jobs={_REMOTE_JOBS}",
        # JAX's own settings keep every action on this machine.
        "--spawn_strategy=remote,local",
        "--strategy=Genrule=remote,local",
    ]


def output_options(source: SourceOptions) -> list[str]:
    """The user's Bazel options that can change the wheels, without their secrets."""
    return [shown(option) for option in source.bazel_options if changes_output(option)]


def changes_output(option: str) -> bool:
    return not _LEAVES_OUTPUT_ALONE.match(option)


def shown(option: str) -> str:
    """A user's Bazel option without its secrets."""
    header = _HEADER.fullmatch(option)
    return f"{header[1]}****" if header else redact(option)


def command_for(source: Source, era: Era | None, facts: Mapping[str, bool]) -> list[str]:
    if not era:
        return ["{python}", *_PEP_517, *source.arguments]
    arguments: list[str] = []
    for condition, group in era.arguments.items():
        if holds(condition, facts):
            arguments += group
    return ["{python}", source.script, *arguments, *source.arguments]


def holds(condition: str, facts: Mapping[str, bool]) -> bool:
    """Whether each word is a true fact, or with `!` before it a false one."""
    is_true = True
    for word in condition.split():
        name = word.removeprefix("!")
        if name not in facts:
            raise BadInput(
                f"The recipe's condition '{condition}' has an unknown word, '{name}'.",
                suggest(name, facts),
            )
        wanted = not word.startswith("!")
        if facts[name] != wanted:
            is_true = False
    return is_true


def fill(templates: Iterable[str], values: Mapping[str, str]) -> tuple[str, ...]:
    """Placeholders that `values` lacks stay as they are."""
    return tuple(_PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), text) for text in templates)


def check_placeholders(templates: Iterable[str], known: Collection[str]) -> None:
    for text in templates:
        for name in _PLACEHOLDER.findall(text):
            if name not in known:
                raise BadInput(
                    f"The recipe's '{text}' has a placeholder, {{{name}}}, that nothing fills.",
                    suggest(name, known),
                )


def line_for(option: str) -> str:
    """Bazel splits a line at spaces, ends it at `#`, and reads `\\` as an escape even in quotes."""
    word = option
    if re.search(r"""[\s"'#\\]""", option):
        word = '"' + re.sub(r'(["\\])', r"\\\1", option) + '"'
    if _STARTUP.match(option):
        return f"startup {word}"
    return f"build {word}"


def download_options(settings: Settings, folder: Path) -> list[str]:
    """Make Bazel's own downloads, which it checks against the tree's hashes, follow `settings`."""
    options = []
    if settings.offline:
        options.append("--experimental_repository_disable_download")
    rules = mirror_rules(settings.mirrors)
    if rules:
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
        public = [option for option in options if shown(option) == option]
        _write_private(tree / NAME, map(line_for, public))


@contextmanager
def logged_in(
    addresses: Iterable[str], path: Path, environ: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Yield the variables that give Bazel the logins in `addresses`, beside the user's own."""
    logins = [netrc_entry(address) for address in addresses]
    entries = [login for login in logins if login]
    try:
        if entries:
            own = Path(environ.get("NETRC") or Path.home() / ".netrc")
            with suppress(OSError):
                entries = _merge_netrc(os.fsdecode(own.read_bytes()), entries)
            _write_private(path, entries)
        yield {"NETRC": str(path)} if entries else {}
    finally:
        path.unlink(missing_ok=True)


def _merge_netrc(own: str, entries: Sequence[str]) -> list[str]:
    """For Bazel a host's last entry wins, and nothing counts after a `default` one."""
    hosts, *default = re.split(r"(?m)^(?=\s*default\b)", own, maxsplit=1)
    return [hosts, "", *entries, *default]


def _write_private(path: Path, lines: Iterable[str]) -> None:
    path.unlink(missing_ok=True)
    path.touch(0o600)
    path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
