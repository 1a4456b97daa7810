"""A project of real wheels, locked in the past and built today."""

import html
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from jaxbuild.formats.report import KERNELS
from tests.helpers.demo import write
from tests.workflows.project.conftest import wheels_in
from tests.workflows.test_real_sets import installed, linux_only, new_environment, uv

pytestmark = [pytest.mark.registry, pytest.mark.optin, linux_only]

PYTHON = "{}.{}".format(*sys.version_info)
PROJECT = f"""\
schema = 1
patches = "patches"
python = "{PYTHON}"

[[sets]]
platform = ["linux-cpu", "linux-cuda12", "mac-arm64-cpu"]
jax = "latest"

[[sets]]
platform = "linux-cpu"
jax = "0.4.38"
"""
PATCH = """\
schema = 1
summary = "Name the lab"
[[edits]]
kind = "diff"
target = "jax"
versions = "*"
file = "lab.diff"
"""


def index_as_of(day, server, fetcher):
    """Make the server list what the real index held on that day."""

    def link(file):
        attributes = {
            "href": f"{file.urls[0]}#sha256={file.sha256}",
            "data-requires-python": file.requires_python,
            "data-core-metadata": "true" if file.has_metadata else None,
            "data-yanked": file.yanked,
        }
        given = (f'{k}="{html.escape(v)}"' for k, v in attributes.items() if v is not None)
        return f"<a {' '.join(given)}>{file.file}</a>"

    def page(path):
        files = fetcher.indexes.files(path.split("/")[2])
        return "".join(link(f) for f in files if f.uploaded and f.uploaded <= day).encode()

    server.body = page


def test_four_sets_give_the_same_bytes_later_and_uv_installs_what_was_tested(
    jaxbuild, server, fetcher, tmp_path, monkeypatch
):
    write(Path("lab/jaxbuild.toml"), PROJECT)
    write(Path("lab/patches/lab/patch.toml"), PATCH)
    write(Path("lab/patches/lab/lab.diff"), "--- /dev/null\n+++ b/jax/lab.py\n@@ -0,0 +1 @@\n+1\n")
    index_as_of("2025-07-01", server, fetcher)
    with monkeypatch.context() as past:
        past.setenv("PIP_CONFIG_FILE", os.devnull)
        past.setenv("PIP_INDEX_URL", server.index)
        past.delenv("PIP_FIND_LINKS", raising=False)
        past.chdir("lab")
        assert (locked := jaxbuild("lock")).code == 0, locked.err
        shutil.copytree(".", tmp_path / "a clone")
        assert (first := jaxbuild("build", "--locked")).code == 0, first

    monkeypatch.chdir("a clone")
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "empty"))
    for status in ("passed", "up-to-date"):
        sets = jaxbuild("build", "--locked", "--json").json["sets"]
        assert [found["status"] for found in sets] == [status] * 4, sets
    assert [found["report"]["jax"] for found in sets] == ["0.6.2"] * 3 + ["0.4.38"]
    assert all("lab" in found["report"]["wheels"][0]["patches"] for found in sets)
    assert wheels_in("dist") == wheels_in(tmp_path / "lab/dist")

    folder, python = Path(sets[0]["folder"]), new_environment(tmp_path / "env")
    uv(python, "install", "--require-hashes", "-r", folder / "pylock.toml")
    report = json.loads((folder / "report.json").read_text())
    tested = [*report["wheels"], *(other for other in report["dependencies"] if other["tested"])]
    assert installed(python) == {package["name"]: package["version"] for package in tested}
    assert installed(python)["numpy"] == "2.3.1"
    checks = jaxbuild("smoke", "--env", python, "--json").json["checks"]
    assert set(KERNELS) <= {check["name"] for check in checks if check["status"] == "passed"}
