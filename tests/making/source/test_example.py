"""examples/dm-tree, a project that we did not write, built by real Bazel.

Its dependencies are Debian's copies of the same releases, served in GitHub's place.
"""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from jaxbuild.support.files import sha256_of
from tests.helpers.bazel import offline_options
from tests.helpers.debian import private_apt

EXAMPLE = Path(__file__).parents[3] / "examples" / "dm-tree"


def test_the_example_is_planned_with_no_network(jaxbuild):
    result = jaxbuild(
        "wheel", "--recipes", EXAMPLE, "--platform", "linux-tree-cpu", "--dry-run", "--json"
    )

    (wheel,) = result.json["wheels"]
    assert (wheel["name"], wheel["route"]) == ("dm-tree", "source")
    assert wheel["command"][1:6] == ["-I", "-m", "build", "--wheel", "--no-isolation"]


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.needs("g++", "apt-get")
def test_dm_tree_builds_and_passes_its_smoke_test(bazel, server, jaxbuild, tmp_path, monkeypatch):
    debian = tmp_path / "debian"
    apt = private_apt(debian, "deb-src", "bookworm")
    said = apt("source", "--tar-only", "abseil", "pybind11", "bazel-skylib")
    served = {
        "pybind11_2.10.3.orig.tar.gz": "pybind/pybind11/archive/refs/tags/v2.10.3.tar.gz",
        "abseil_20220623.1.orig.tar.gz": "abseil/abseil-cpp/archive/refs/tags/20220623.1.tar.gz",
    }
    for file, path in served.items():
        assert (debian / file).is_file(), said
        (server.root / path).parent.mkdir(parents=True)
        shutil.copyfile(debian / file, server.root / path)
    mirrors = f"https://github.com/={server.url}/ {os.environ['JAXBUILD_MIRRORS']}"
    monkeypatch.setenv("JAXBUILD_MIRRORS", mirrors)
    # Debian packs Abseil afresh, and Skylib is one that Bazel would download itself.
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours" / "dm-tree.toml").write_text(
        'schema = 1\ninclude = ["dm-tree"]\nsource.repositories.com_google_absl.sha256 = '
        f'"{sha256_of(debian / "abseil_20220623.1.orig.tar.gz")}"'
    )
    with tarfile.open(debian / "bazel-skylib_1.0.3.orig.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    options = offline_options(tmp_path / "stubs")
    options.append(f"--override_repository=bazel_skylib={tmp_path / 'bazel-skylib-1.0.3'}")

    result = jaxbuild(
        *("wheel", "--recipes", EXAMPLE, "--recipes", "ours", "--platform", "linux-tree-cpu"),
        *("--bazel", bazel, *(f"--bazel-option={option}" for option in options), "--json"),
    )

    assert result.code == 0, result.out + result.err
    assert {check["name"]: check["status"] for check in result.json["checks"]}[
        "flatten"
    ] == "passed"
    assert sum(result.json["wheels"][0]["source"]["actions"].values()) > 20
