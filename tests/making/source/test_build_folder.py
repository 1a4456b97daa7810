"""The folder that Bazel builds in."""

import os
from pathlib import Path

import pytest

from jaxbuild.making.source.build_folder import BuildFolder
from jaxbuild.making.source.machine import HostResources
from jaxbuild.making.source.prerequisites import output_root
from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.host import Host
from jaxbuild.support.progress import Progress

SHA256 = "ab" * 32
posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs symlinks or a POSIX shell")


@posix_only
def test_a_cache_whose_path_bazel_cannot_use_gets_another_output_root():
    computer = HostResources(Host.current(), {}, Path("/"), 1, 1)

    assert output_root(computer, Path("/home/ada/cache")) == Path("/home/ada/cache/bazel")
    for home in ("/home/josé", "/Users/Ada L"):
        assert output_root(computer, Path(home)) == Path(f"/var/tmp/jaxbuild-{os.getuid()}")


@posix_only
def test_a_root_that_another_user_made_in_a_public_folder_is_refused(tmp_path, monkeypatch):
    tmp_path.chmod(0o1777)
    (tmp_path / "root").mkdir()
    if os.getuid() == 0:
        os.chown(tmp_path / "root", 4321, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 4321)

    with (
        pytest.raises(MachineLacks, match="another user"),
        BuildFolder.under(tmp_path / "root").held(Progress()),
    ):
        pass
