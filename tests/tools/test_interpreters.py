import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from jaxbuild.support.errors import DownloadFailed, MachineLacks
from jaxbuild.support.host import Host, Python
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import open_context
from jaxbuild.tools.download.conda_forge import subdir_of
from jaxbuild.tools.interpreters import identify
from tests.helpers.environments import installer_for

HOST = Host.current()
OTHER = Python(3, 40)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def stand_in(folder, name, python=None):
    """A program that answers as that Python would, or that fails as an idle pyenv shim does."""
    folder.mkdir(exist_ok=True)
    path = folder / name
    body = "echo 'pyenv: command not found'; exit 127"
    if python:
        version = [python.major, python.minor, python.free_threaded]
        answer = json.dumps([True, sys.platform, HOST.arch, version, str(path)])
        body = f"echo 'jaxbuild-python {answer}'"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_the_running_python_is_identified_and_comes_first(fetcher):
    assert identify(Path(sys.executable)) == (HOST, Path(sys.executable))
    assert installer_for(fetcher).interpreter(HOST.python, HOST) == Path(sys.executable)


@posix_only
def test_a_name_on_path_is_not_taken_on_trust(tmp_path, fetcher, monkeypatch):
    stand_in(tmp_path / "shims", "python3.40")
    stand_in(tmp_path / "older", "python3.40", Python(3, 9))
    stand_in(tmp_path / "threads", "python3.40", replace(OTHER, free_threaded=True))
    real = stand_in(tmp_path / "real", "python3", OTHER)
    names = ("shims", "older", "threads", "real")
    monkeypatch.setenv("PATH", ":".join(str(tmp_path / name) for name in names))
    assert installer_for(fetcher).interpreter(OTHER, HOST) == real


def test_an_unreachable_channel_is_a_failed_download_and_leaves_nothing(fetcher):
    with pytest.raises(DownloadFailed, match="from conda-forge"):
        installer_for(fetcher).interpreter(OTHER, HOST)
    assert not list(installer_for(fetcher).cache.folder("conda").iterdir())


def test_a_package_that_the_channel_lacks_is_named(server, monkeypatch):
    for subdir in ("noarch", "win-64"):
        (server.root / subdir).mkdir()
        (server.root / subdir / "repodata.json").write_text('{"packages": {}}')
    from rattler import Channel

    monkeypatch.setenv("JAXBUILD_MIRRORS", f"{Channel('conda-forge').base_url}={server.url}/")
    with (
        open_context(Progress(), None, (), offline=False) as context,
        pytest.raises(MachineLacks, match="conda-forge has no widget for win-64"),
    ):
        context.installer.conda(["widget"], "win-64")


@pytest.mark.parametrize(
    ("system", "arch", "subdir"),
    [
        ("mac", "aarch64", "osx-arm64"),
        ("linux", "aarch64", "linux-aarch64"),
        ("win", "x86_64", "win-64"),
    ],
)
def test_subdirs_are_spelled_as_conda_does(system, arch, subdir):
    assert subdir_of(system, arch) == subdir


@pytest.mark.registry
@pytest.mark.parametrize("name", ["3.12", pytest.param("3.13t", marks=pytest.mark.optin)])
def test_conda_forge_supplies_a_missing_python_which_then_serves_offline(
    fetcher, monkeypatch, name
):
    python = Python.parse("3.13" if name == str(HOST.python) else name)
    monkeypatch.setenv("PATH", "")
    installer = installer_for(fetcher)
    found = installer.interpreter(python, HOST)
    assert found.is_relative_to(installer.cache.root)
    assert identify(found)[0].python == python
    offline = replace(installer, settings=replace(installer.settings, offline=True))
    assert offline.interpreter(python, HOST) == found
