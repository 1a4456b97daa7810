import os
import platform
import sys

import psutil
import pytest

from tests.helpers.bazel import install_bazel
from tests.helpers.miniature import Miniature


@pytest.fixture(autouse=True)
def _own_settings(_isolated, monkeypatch, tmp_path):
    for name in [name for name in os.environ if "BAZEL" in name or "JAXBUILD_REMOTE" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("JAXBUILD_OUTPUT_ROOT", str(tmp_path / "root"))


@pytest.fixture
def miniature(tmp_path, server, monkeypatch, _own_settings):
    """Makes the miniature of an era, with a loopback server in GitHub's place."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the miniature builds on Linux x86-64")
    mirrors = f"https://github.com/={server.url}/ {os.environ['JAXBUILD_MIRRORS']}"
    monkeypatch.setenv("JAXBUILD_MIRRORS", mirrors)
    yield lambda era, *version: Miniature(tmp_path / f"era-{era}", server.root, era, *version)
    left = [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline", "status"])
        if str(tmp_path) in " ".join(process.info["cmdline"] or ())
    ]
    assert not left, "a process outlived jaxbuild"


@pytest.fixture
def bazel(fetcher):
    """Real Bazel."""
    return install_bazel(fetcher)
