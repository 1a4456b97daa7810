"""Getting Bazel, its console and its server."""

import subprocess
import sys

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.making.source import bazel
from jaxbuild.making.source.bazel import Console, release_file, stop_server
from jaxbuild.making.source.build_folder import BuildFolder
from jaxbuild.support.host import Host, Python
from jaxbuild.support.progress import Progress
from tests.helpers.machines import Drive


def test_bazels_files_are_named_as_its_releases_name_them():
    hosts = [("win", "x86_64"), ("mac", "aarch64"), ("linux", "aarch64")]

    assert [release_file("5.1.1", Host(*host, Python(3, 11))) for host in hosts] == [
        "bazel-5.1.1-windows-x86_64.exe",
        "bazel-5.1.1-darwin-arm64",
        "bazel-5.1.1-linux-arm64",
    ]


def test_progress_and_cache_hits_are_read_from_the_console():
    class Notes(Progress):
        note = warn = (said := []).append

    steps = []
    console = Console(Notes(), lambda *step: steps.append(step))
    for line in (
        "[1,234 / 9,850] Compiling a.cc; 3s local ... (2 actions running)",
        "a.cc:1: warning: x[1 / 2]",
        "2026-01-01 10:00:00,000 - INFO - [9,000 / 9,850] Linking",
        *["WARNING: Remote Cache: Connection refused"] * 2,
        "INFO: 12 processes: 9 remote cache hit, 2 internal, 1 local.",
        "2026-01-01 10:00:00,000 - INFO - INFO: 1 process: 1 internal.",
    ):
        console.read(line)

    assert steps == [(1234, 9850), (9000, 9850)]
    assert console.actions == {"remote cache hit": 9, "local": 1}
    assert len(Notes.said) == 3 and "9 of 10 actions (90%)" in Notes.said[1]


def test_a_process_that_has_an_old_servers_number_is_left_alone(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        (tmp_path / "server").mkdir()
        (tmp_path / "server/server.pid.txt").write_text(str(process.pid))
        stop_server(tmp_path)
        process.communicate(b"\n")

    assert process.returncode == 0


def test_windows_never_copies_the_bazelisk_on_path_which_may_be_a_shim(
    context, tmp_path, monkeypatch
):
    drive, place = Drive(tmp_path), BuildFolder(tmp_path)
    shim = drive.file("chocolatey/bin/bazelisk.exe", "shim")
    monkeypatch.setattr(
        bazel, "_fetch_program", lambda pinned, _: drive.file("pinned", pinned.file)
    )
    source = load_catalog().recipes_for(Platform.parse("win-cuda12"))[0].source
    computer = drive.computer(PATH=shim.parent, USE_BAZEL_VERSION=tmp_path / "real.exe")

    bazel.install(place, None, source, computer, context)

    assert (place.programs / "bazel.exe").read_text() == "bazelisk-windows-amd64.exe"
