"""Linux's /dev/full stands in for a file on a full disk."""

import errno
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from jaxbuild.support.disks import full_folder, is_no_room, unnamed_file
from jaxbuild.support.errors import MachineLacks
from jaxbuild.tools import processes
from jaxbuild.tools.cache import disk_is_full
from tests.helpers.demo import write

needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def write_zip(_, target):
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr("a", "b")


WRITERS = {
    "bytes": lambda _, target: target.write_bytes(b"a"),
    "text": lambda _, target: target.write_text("a"),
    "zip": write_zip,
    "copy": shutil.copyfile,
    "tree": lambda source, target: shutil.copytree(
        source.parent, target.parent, dirs_exist_ok=True
    ),
}


@needs_dev_full
@pytest.mark.parametrize("writer", WRITERS)
def test_the_folder_that_was_written_to_is_found(tmp_path, writer):
    source, target = write(tmp_path / "source/file", "a"), tmp_path / "target/file"
    target.parent.mkdir()
    target.symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space") as failure:
        WRITERS[writer](source, target)
    assert is_no_room(failure.value)
    assert full_folder(failure.value) == target.parent


@needs_dev_full
def test_the_folder_of_a_file_with_no_name_is_found(tmp_path):
    def fill():
        with Path("/dev/full").open("rb+") as full, unnamed_file(tmp_path) as stream:
            os.dup2(full.fileno(), stream.fileno())
            stream.write(b"a")

    with pytest.raises(OSError, match="No space") as failure:
        fill()
    assert full_folder(failure.value) == tmp_path


@needs_dev_full
def test_the_caches_advice_is_only_for_its_disk(tmp_path):
    environ = {"JAXBUILD_CACHE": str(tmp_path / "cache")}
    assert "cache prune" in disk_is_full(tmp_path, environ).remedy
    assert "cache" not in disk_is_full(Path("/dev"), environ).remedy


def test_a_full_disk_is_not_a_failure_to_reach_conda_forge(fetcher, monkeypatch):
    stand_in = processes.Finished(1, f"cannot write: {os.strerror(errno.ENOSPC)}", timed_out=False)
    monkeypatch.setattr(processes, "run", lambda *_, **__: stand_in)
    with pytest.raises(MachineLacks, match="disk is full"):
        fetcher.conda_forge.builds("jaxlib", "linux-64")
