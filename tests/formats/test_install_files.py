"""The files that install a set, given to the real uv."""

import json
import os
import platform
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.pylock import Pylock
from uv import find_uv_bin

from tests.helpers.demo import SOURCE, write
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the demo's platform is Linux")


@pytest.fixture
def build(demo):
    requires = ["helper", "engine==1.0; extra == 'fast'"]
    files = {"demo/__init__.py": SOURCE}
    make_wheel(demo.server.files, "demo", "1.0", files, requires=requires, extras=["fast"])
    make_wheel(demo.server.files, "helper", "1", {"helper.py": ""})
    demo.engine("1.0")
    demo.patch()
    return lambda *more: demo.jaxbuild(*demo.arguments("--out", "the sét", "--json", *more))


@pytest.fixture
def uv(demo, tmp_path):
    ours = {"UV_CACHE_DIR": str(tmp_path / "uv"), "UV_DEFAULT_INDEX": demo.server.index}
    env = os.environ | ours | {"UV_PYTHON": sys.executable, "UV_PYTHON_DOWNLOADS": "never"}
    env.pop("VIRTUAL_ENV", None)
    return lambda *words: subprocess.run(
        [find_uv_bin(), *words], env=env, capture_output=True, text=True
    )


def test_pylock_has_what_was_tested_and_uv_checks_its_hashes(demo, build, uv):
    build()
    make_wheel(demo.server.files, "helper", "2", {})  # The tested environment is still cached.
    report = build().json
    assert report["jaxbuild"]
    assert [(d["name"], d["version"], d["tested"]) for d in report["dependencies"]] == [
        ("helper", "1", True)
    ]
    lock = Pylock.from_dict(tomllib.loads(Path("the sét/pylock.toml").read_text()))
    assert [package.name for package in lock.packages] == ["demo", "engine", "helper"]

    done = uv("pip", "install", "--target", "site", "-r", "the sét/pylock.toml")
    assert Path("site/helper-1.dist-info").is_dir(), done.stderr
    assert "42" in Path("site/demo/__init__.py").read_text()
    make_wheel(demo.server.files, "helper", "1", {"helper.py": "replaced = True"})
    done = uv("pip", "install", "--no-cache", "--target", "other", "-r", "the sét/pylock.toml")
    assert "Hash mismatch" in done.stderr


def test_an_untested_set_says_so_and_one_without_its_dependencies_has_no_pylock(demo, build):
    assert not build("--no-smoke").json["dependencies"][0]["tested"]
    assert "did not run with: helper" in Path("the sét/pylock.toml").read_text()
    next(demo.server.files.glob("helper*")).unlink()
    result = build("--no-smoke", "--revision", "9")
    assert (result.code, "no pylock.toml" in result.err) == (0, True)
    assert not Path("the sét/pylock.toml").exists()


def test_the_uv_snippet_survives_the_next_uv_add(demo, build, uv):
    version = demo.jaxbuild(*demo.arguments("--no-smoke", "--json")).json["wheels"][0]["version"]
    demo.release("2.0")
    make_wheel(demo.server.files, "model", "1", {}, requires=["demo"])
    ours = '[project]\nname = "lab"\nversion = "1"\nrequires-python = ">=3.11"\n'
    write(
        Path("pyproject.toml"),
        next(Path("dist").glob("*/uv-project.toml"))
        .read_text("utf-8")
        .replace("[project]\n", ours),
    )
    for command in (("add", "model"), ("sync", "--upgrade")):
        assert (done := uv(*command)).returncode == 0, done.stderr
    installed = json.loads(uv("pip", "list", "--python", ".venv", "--format", "json").stdout)
    assert {"name": "demo", "version": version} in installed


def test_the_dependencies_of_a_set_for_an_old_glibc_run_on_it(demo, build):
    demo.recipe('[checks.device]\nname = "old"\ncommand = ["true"]\nemulation = { glibc = "2.17" }')
    for version, glibc in (("2", "2_17"), ("3", "2_28")):
        tag = f"py3-none-manylinux_{glibc}_{platform.machine()}"
        make_wheel(demo.server.files, "helper", version, {"helper.py": ""}, tag=tag)
    assert [found["version"] for found in build("--no-smoke").json["dependencies"]] == ["2"]
