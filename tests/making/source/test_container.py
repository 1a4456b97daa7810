"""`--container` with real cibuildwheel, as far as its call of a stand-in for the engine."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest

from jaxbuild.making.source import container
from jaxbuild.tools.processes import Finished
from tests.helpers.bazel import install_bazel
from tests.helpers.demo import write
from tests.helpers.miniature import Miniature
from tests.helpers.wheels import make_wheel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sysconfig.get_platform() != "linux-x86_64", reason="the miniature builds on Linux x86-64"
    ),
]

# It keeps its arguments and the project that it was to build, and starts no container.
STAND_IN_ENGINE = """#!{python}
import json, shutil, sys
if sys.argv[1] == "version":
    print(json.dumps(dict.fromkeys(("Client", "Server"), dict(ApiVersion="1.47"))))
if sys.argv[1] == "create":
    shutil.copytree(".", {folder!r} + "/project")
    with open({folder!r} + "/create.json", "w") as file:
        json.dump(sys.argv[2:], file)
    sys.exit("this stand-in starts no container")
"""


@pytest.fixture
def arguments(server, tmp_path, monkeypatch):
    engine = tmp_path / "bin/docker"
    engine.parent.mkdir()
    engine.write_text(STAND_IN_ENGINE.format(python=sys.executable, folder=str(tmp_path)))
    engine.chmod(0o755)
    monkeypatch.setenv("PATH", str(engine.parent))
    return [*Miniature(tmp_path / "mini", server.root, "D").recipe(), "--container"]


def test_the_container_builds_the_revision_of_a_lock(jaxbuild, arguments, tmp_path):
    project = 'schema = 1\nrecipes = "mini/recipes"\n[[sets]]\nplatform = "linux-mini-cpu"\n'
    (tmp_path / "jaxbuild.toml").write_text(project + "container = true")
    (tmp_path / "jaxbuild.lock").write_text('schema = 1\njaxbuild = "0"\nrevision = 7\nsets = []')

    result = jaxbuild("build")

    assert "starts no container" in result.out + result.err
    document = tomllib.loads((tmp_path / "project/pyproject.toml").read_text())
    assert document["tool"]["jaxbuild"]["revision"] == 8


def test_the_container_leaves_out_a_patch_that_is_newer_than_the_lock(
    jaxbuild, arguments, tmp_path, monkeypatch
):
    project = 'schema = 1\nrecipes = "mini/recipes"\n[[sets]]\nplatform = "linux-mini-cpu"\n'
    (tmp_path / "jaxbuild.toml").write_text(project + "container = true")
    assert jaxbuild("lock").code == 0
    shipped = shutil.copytree(container.PATCHES, tmp_path / "shipped")
    edit = 'kind = "add"\ntarget = "source:jax"\nversions = "*"\nfiles = {"new.cc" = "new.cc"}'
    write(shipped / "later/patch.toml", f'schema = 1\nsummary = "Later"\n[[edits]]\n{edit}')
    write(shipped / "later/new.cc", "")
    for module in ("loading", "patches"):
        monkeypatch.setattr(f"jaxbuild.formats.catalog.{module}.PATCHES", shipped)

    jaxbuild("build", "--locked")

    document = tomllib.loads((tmp_path / "project/pyproject.toml").read_text())
    assert document["tool"]["jaxbuild"]["skip-patch"] == ["later"]


def test_cibuildwheel_asks_the_engine_for_manylinux_with_a_project_that_makes_our_plan(
    jaxbuild, arguments, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAXBUILD_REMOTE_CACHE", "https://robot:hunter2@cache.example")
    monkeypatch.setenv("CIBW_MANYLINUX_X86_64_IMAGE", "manylinux2014")
    arguments += ["--revision", "0", "--bazel-option=--disk_cache=/var/bazel", "--require=emulated"]
    (planned,) = jaxbuild(*arguments, "--dry-run", "--json").json["wheels"]
    assert planned["file"].endswith("-manylinux_2_28_x86_64.whl")

    result = jaxbuild(*arguments)

    assert (result.code, "starts no container" in result.err) == (4, True), result.err
    *options, image, _shell = json.loads((tmp_path / "create.json").read_text())
    assert "manylinux_2_28_x86_64@sha256:" in image
    assert {"--volume=jaxbuild:/jaxbuild", "--volume=/:/host"} <= set(options)
    assert "hunter2" not in result.err + "".join(options)

    pyproject = tmp_path / "project/pyproject.toml"
    document = tomllib.loads(pyproject.read_text())
    settings = document["tool"]["jaxbuild"]
    assert settings["bazel-option"] == ["--disk_cache=/host/var/bazel"]
    assert settings["recipes"] == [f"/host{tmp_path}/mini/recipes"]
    assert "hunter2" in settings["remote-cache"]
    assert not any(line.startswith("jaxbuild") for line in document["build-system"]["requires"])

    # Out here there is no /host. An sdist is named for the wheel that the project would build.
    pyproject.write_text(pyproject.read_text().replace('"/host/', '"/'))
    build = [sys.executable, "-m", "build", "--sdist", "--no-isolation", pyproject.parent]
    subprocess.run(build, check=True, capture_output=True)
    assert (tmp_path / f"project/dist/jaxlib-{planned['version']}.tar.gz").is_file()


@pytest.mark.registry
@pytest.mark.needs("g++")
def test_that_project_builds_the_planned_wheel_with_real_bazel_and_no_jaxbuild_installed(
    jaxbuild, fetcher, server, tmp_path, monkeypatch, request
):
    monkeypatch.setenv("JAXBUILD_MIRRORS", f"https://github.com/={server.url}/")
    monkeypatch.setenv("JAXBUILD_OUTPUT_ROOT", str(tmp_path / "root"))
    bazel, env = install_bazel(fetcher), dict(os.environ)
    arguments = [*request.getfixturevalue("arguments"), "--bazel", bazel]
    (planned,) = jaxbuild(*arguments, "--dry-run", "--json").json["wheels"]
    jaxbuild(*arguments)
    pyproject = tmp_path / "project/pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('"/host/', '"/'))
    build = [sys.executable, "-m", "build", "--wheel", "--installer=uv", pyproject.parent]
    done = subprocess.run(build, env=env, capture_output=True, text=True)
    assert (tmp_path / "project/dist" / planned["file"]).is_file(), done.stdout + done.stderr


@pytest.mark.parametrize("as_planned", [True, False])
def test_the_containers_wheel_is_audited_and_must_be_the_planned_one(
    jaxbuild, arguments, monkeypatch, as_planned
):
    (planned,) = jaxbuild(*arguments, "--dry-run", "--json").json["wheels"]
    tag = planned["file"].removesuffix(".whl").split("-", 2)[2]

    def stand_in_for_cibuildwheel(command, **_):
        make_wheel(
            command[-1], "jaxlib", planned["version"] if as_planned else "0.6.2", {}, tag=tag
        )
        return Finished(0, "", False)

    monkeypatch.setattr(container.processes, "run", stand_in_for_cibuildwheel)
    result = jaxbuild(*arguments, "--json")
    if as_planned:
        assert (result.code, result.json["wheels"][0]["file"]) == (1, planned["file"])
        assert "listing" in str([c for c in result.json["checks"] if c["status"] == "failed"])
    else:
        assert (result.code, planned["file"] in result.err) == (4, True)


def test_what_a_container_cannot_do_is_said_at_once(jaxbuild, arguments, tmp_path):
    offline = jaxbuild(*arguments, "--offline")
    assert (offline.code, "cannot work offline" in offline.err) == (2, True)
    windows = jaxbuild("wheel", "--platform", "win-cuda12", "--container")
    assert (windows.code, "cannot build win-cuda12" in windows.err) == (2, True)
    native = jaxbuild(*arguments, "--cpu-baseline", "native")
    assert (native.code, "`native`" in native.err) == (2, True)
    (tmp_path / "bin/docker").unlink()
    bare = jaxbuild(*arguments)
    assert (bare.code, "Docker or Podman" in bare.err) == (3, True)


def test_the_container_builds_for_an_older_python_and_installs_what_the_release_needs(
    jaxbuild, arguments, server, tmp_path
):
    mini = Miniature(tmp_path / "later", server.root, "D", "0.9.0")
    arguments = [*mini.recipe("linux-mini-cuda12"), "--container", "--python=3.10"]

    assert "starts no container" in jaxbuild(*arguments).err

    tools = tomllib.loads((tmp_path / "project/pyproject.toml").read_text())["tool"]
    assert tools["jaxbuild"]["python"] == "3.10"
    assert "/usr/bin/python3 && dnf install -y vim-common" in tools["cibuildwheel"]["before-all"]
    assert "BAZELISK_VERIFY_SHA256" in tools["cibuildwheel"]["environment-pass"]
