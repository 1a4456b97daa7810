"""Getting the right Bazel, reading what it prints, and ending its server."""

import os
import re
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.source_table import Source
from jaxbuild.making.source import pins
from jaxbuild.making.source.build_folder import BuildFolder
from jaxbuild.making.source.checkouts import artifact_of
from jaxbuild.making.source.machine import HostResources
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.files import replacing, with_home
from jaxbuild.support.host import Host
from jaxbuild.support.progress import Advance, Progress
from jaxbuild.tools import processes
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher

RELEASES = "https://github.com/bazelbuild/bazel/releases/download"
_OWN = "name a Bazel of your own with --bazel"
# Some build scripts put a time and a level before each line.
_START = r"(?:^| - INFO - )"
_COUNTER = re.compile(_START + r"\[([\d,]+) / ([\d,]+)\]")
_SUMMARY = re.compile(_START + r"INFO: \d+ process(?:es)?: (\d.*)\.$")
_CACHE_TROUBLE = re.compile(r"WARNING: (?:(?:Reading from|Writing to) )?Remote Cache:")
# GitHub Actions kills a step ten seconds after it asks it to stop.
_PATIENCE = 5


def find_named(bazel: Path, computer: HostResources) -> Path:
    """The program that --bazel names, by its path or by its name on PATH."""
    path = with_home(bazel)
    found = path.absolute() if path.is_file() else computer.which(str(bazel).removesuffix(".exe"))
    if not found or not os.access(found, os.X_OK):
        raise MachineLacks(f"--bazel names {bazel}, which is not a program.", "Check the path.")
    if computer.host.os == "win" and found.suffix.lower() != ".exe":
        raise MachineLacks(
            f"--bazel names {found}, and a build script can start only an .exe.",
            "Name bazel.exe or bazelisk.exe itself, or leave --bazel out.",
        )
    return found


def install(
    place: BuildFolder,
    named: Path | None,
    source: Source,
    computer: HostResources,
    context: Context,
) -> dict[str, str]:
    """Put `bazel` among the build's programs, and return the variables that it needs.

    That folder leads PATH, so a script can name Bazel without a path, which some cannot quote.
    jaxbuild downloads Bazel itself, since bazelisk would not check it, nor heed pip's settings.
    """
    fetcher, settings, tree = context.fetcher, context.settings, place.tree
    wanted = computer.variable("USE_BAZEL_VERSION") or source.bazel or pins.bazel_version(tree)
    if named and not named.name.startswith("bazelisk"):
        # Many a `bazel` is bazelisk under another name, and will then download for itself.
        variables = {"USE_BAZEL_VERSION": wanted} if wanted else {}
        if not computer.variable("BAZELISK_FORMAT_URL"):
            variables["BAZELISK_BASE_URL"] = settings.mirrored(_releases(computer))[:-1]
    else:
        # On Windows it must be copied, and Chocolatey's and Scoop's work only where they are.
        if not named and computer.host.os != "win":
            named = computer.which("bazelisk")
        if not named:
            named = _fetch_program(_bazelisk(source, computer.host), fetcher)
        if not (wanted and Path(wanted).is_absolute()):
            artifact = _bazel(wanted, tree, source, computer, context.progress)
            wanted = str(_fetch_program(artifact, fetcher))
        home = context.cache.folder("tools") / "bazelisk"
        variables = {"USE_BAZEL_VERSION": wanted, "BAZELISK_HOME": str(home)}
    with replacing(place.programs / computer.executable("bazel")) as temporary:
        if computer.host.os == "win":
            shutil.copyfile(named, temporary)
        else:
            # Not a link: a wrapper script finds its own files by the path that it was started by.
            temporary.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(named))} "$@"\n'))
            temporary.chmod(0o755)
    return variables


def check_version(
    program: Path, tree: Path, source: Source, env: Mapping[str, str], progress: Progress
) -> Version:
    """Run it once, since a build script takes a broken Bazel as a reason to download another."""
    finished = processes.run([program, "--version"], cwd=tree, env=env, timeout=600)
    match = re.search(r"^bazel (\d+(\.\d+)+)", finished.tail, re.MULTILINE)
    if not finished.ok or not match:
        said = finished.last_words or f"exit code {finished.returncode}"
        raise MachineLacks(f"`bazel --version` gave no version: {said}", f"Fix that, or {_OWN}.")
    found, wanted = Version(match[1]), source.bazel or pins.bazel_version(tree)
    oldest = pins.oldest_bazel(tree, source.bazel_pins)
    if oldest and found < oldest:
        raise MachineLacks(
            f"This is Bazel {found}, and the source needs at least {oldest}.",
            "Leave out --bazel and USE_BAZEL_VERSION, and jaxbuild fetches the right one.",
        )
    if wanted and wanted != match[1]:
        progress.warn(f"This is Bazel {found}, and the build is known to work with {wanted}.")
    return found


def release_file(version: str, host: Host) -> str:
    system = {"mac": "darwin", "win": "windows"}.get(host.os, host.os)
    machine = "arm64" if host.arch == "aarch64" else host.arch
    suffix = ".exe" if host.os == "win" else ""
    return f"bazel-{version}-{system}-{machine}{suffix}"


def _bazelisk(source: Source, host: Host) -> Artifact:
    if str(host) not in source.bazelisk:
        raise MachineLacks(
            f"The recipe pins no bazelisk for {host}.", f"Include parts/source in it, or {_OWN}."
        )
    return artifact_of("bazelisk", source.bazelisk[str(host)])


def _bazel(
    version: str | None, tree: Path, source: Source, computer: HostResources, progress: Progress
) -> Artifact:
    remedy = f'Write one release, such as bazel = "6.5.0", under [source], or {_OWN}.'
    if not version:
        raise BadInput("The source pins no Bazel.", remedy)
    if not re.fullmatch(r"\d+\.\d+\.\d+(rc\d+)?", version):
        raise BadInput(f"Bazel '{version}' is not one release.", remedy)
    file = release_file(version, computer.host)
    listed = pins.bazel_hashes(tree, source.bazel_pins)
    sha256 = (listed | source.bazel_sha256).get(file) or computer.variable("BAZELISK_VERIFY_SHA256")
    # Upstream often changes .bazelversion and leaves its script's table as it was.
    others = []
    for name in listed:
        other = name.split("-")[1]
        if name == release_file(other, computer.host):
            others.append(other)
    if not sha256 and others and version == pins.bazel_version(tree):
        progress.warn(
            f"No sha256 of {file} is known, so the build uses Bazel {others[0]}, as the source's "
            f"own script would. To use {version}, set BAZELISK_VERIFY_SHA256 to its hash."
        )
        return _bazel(others[0], tree, source, computer, progress)
    if not sha256 or not re.fullmatch("[0-9a-fA-F]{64}", sha256):
        raise MachineLacks(
            f"Neither the source nor the recipe gives the sha256 of {file}, so it is not fetched.",
            f"Set BAZELISK_VERIFY_SHA256 to the hash on that release's page, or {_OWN}.",
        )
    return Artifact(file, sha256.lower(), (f"{_releases(computer)}{version}/{file}",))


def _releases(computer: HostResources) -> str:
    return (computer.variable("BAZELISK_BASE_URL") or RELEASES).rstrip("/") + "/"


def _fetch_program(artifact: Artifact, fetcher: Fetcher) -> Path:
    path = fetcher.fetch(artifact)
    path.chmod(0o755)
    return path


class Console:
    """Takes the output line by line. Bazel's event file would hold the whole environment."""

    def __init__(self, progress: Progress, advance: Advance) -> None:
        self._progress = progress
        self._advance = advance
        self._warned = False
        self.actions: Counter[str] = Counter()
        """By Bazel's word for how each was done, such as `remote cache hit` or `local`."""

    def read(self, line: str) -> None:
        if counter := _COUNTER.search(line):
            done, total = (int(number.replace(",", "")) for number in counter.groups())
            self._advance(done, total)
        elif summary := _SUMMARY.search(line):
            pairs = re.findall(r"(\d+) ([^,]+)", summary[1])
            # Internal actions, such as making a symlink, are neither run nor cached.
            counts = Counter({how: int(count) for count, how in pairs if how != "internal"})
            self.actions += counts
            self._progress.note(describe_actions(counts))
        elif not self._warned and _CACHE_TROUBLE.search(line):
            self._warned = True
            self._progress.warn("Bazel cannot use the remote cache. See the log for details.")


def describe_actions(actions: Counter[str]) -> str:
    total = actions.total()
    if not total:
        return "Bazel found everything up to date."
    hits = sum(count for how, count in actions.items() if how.endswith("cache hit"))
    detail = ", ".join(f"{count} {how}" for how, count in actions.most_common())
    return f"Bazel took {hits} of {total} actions ({hits / total:.0%}) from a cache: {detail}."


def stop_server(output_base: Path) -> None:
    """End the server of this output base and all that it started, keeping its caches."""
    server = _server_of(output_base)
    if server:
        family = [server]
        try:
            with suppress(psutil.Error):
                family += server.children(recursive=True)
                if sys.platform != "win32":
                    server.terminate()
                    _wait([server], _PATIENCE)
        finally:
            for process in family:
                with suppress(psutil.Error):
                    process.kill()
            _wait(family, _PATIENCE)
    # These repeat Bazel's options, and so any secret among them.
    for log in (*output_base.glob("java.log*"), *output_base.glob("command*.log")):
        with suppress(OSError):
            log.unlink()


def _server_of(output_base: Path) -> psutil.Process | None:
    try:
        process = psutil.Process(int((output_base / "server" / "server.pid.txt").read_bytes()))
        # The number may be that of an earlier server, and since have gone to another process.
        for word in process.cmdline():
            option, _, value = word.partition("=")
            if option == "--output_base" and output_base.samefile(value):
                return process
        return None
    except (OSError, ValueError, psutil.Error):
        return None


def _wait(family: list[psutil.Process], seconds: float) -> None:
    """psutil's own wait would hang on a zombie, which nobody reaps in many containers."""
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
