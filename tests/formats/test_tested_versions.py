"""What was tested is what the set's files install, and what later runs test."""

import shlex
import subprocess
import sys
import tomllib

import pytest
from uv import find_uv_bin

from jaxbuild.tools.venvs import venv_python
from tests.helpers.demo import write
from tests.helpers.environments import environment
from tests.helpers.kits import grade, make_kit, run_kit
from tests.helpers.lab import ALL_PASS, Lab
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.slow

TOKEN = "s3cret-in-the-path"
VERSIONS = "import addon, helper; print(addon.VERSION, helper.VERSION)"


@pytest.fixture
def lab(tmp_path, jaxbuild, server, monkeypatch):
    lab = Lab(tmp_path, jaxbuild)
    lab.recipe(f"import helper\nassert helper.VERSION == 1\n{ALL_PASS}")
    lab.wheel(requires=["helper"], extras=["vendor"], folder=server.files)
    publish(server, 1)
    monkeypatch.setenv("PIP_INDEX_URL", server.index)
    return lab


def publish(server, version):
    for name in ("addon", "helper"):
        make_wheel(server.files, name, f"{version}.0", {f"{name}.py": f"VERSION = {version}"})


def build(lab, *more):
    own = ("--platform", lab.platform, "--recipes", lab.recipes, "--out", "out")
    result = lab.jaxbuild("wheel", *own, *more)
    assert result.code == 0, result.out + result.err
    return result


def test_every_way_to_install_gives_the_tested_versions(lab, server):
    line = build(lab, "--with", "addon").out.splitlines()[-1]
    publish(server, 2)
    kit = make_kit(lab)
    uv = [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--index-url", server.index]
    ways = [[sys.executable, "-m", "pip", "--python", "PYTHON", *shlex.split(line)[1:]]]
    for file in ("out/requirements.txt", "out/pylock.toml", kit / "requirements.txt"):
        ways.append([*uv, "--python", "PYTHON", "-r", file])
    for number, way in enumerate(ways):
        python = venv_python(environment(lab.folder / f"env{number}"))
        subprocess.run([python if word == "PYTHON" else word for word in way], check=True)
        assert subprocess.check_output([python, "-c", VERSIONS], text=True).split() == ["1", "1"]


def test_later_runs_use_the_sets_versions_and_tests(lab, server):
    script = write(lab.folder / "checks/model.py", VERSIONS)
    build(lab, "--with", "addon", "--check", script)
    publish(server, 2)
    run_kit(kit := make_kit(lab))
    through = lab.smoke("out", "--via", "env", "--via-python", sys.executable)
    for result in (lab.smoke("out"), lab.smoke("out", "--offline"), through, grade(lab, kit)):
        assert result.code == 0, result.out
        assert result.checks["check:model"]["detail"] == "With addon 1.0: 1 1."


def test_a_dependency_that_has_left_the_index_is_not_the_wheels_fault(lab, server):
    build(lab)
    publish(server, 2)
    (server.files / "helper-1.0-py3-none-any.whl").unlink()
    assert lab.smoke("out").code == 4
    assert lab.jaxbuild("index", "add", "site", "out").code == 0


def test_a_token_in_a_path_reaches_only_the_pylock(lab, server, monkeypatch):
    body, link = server.body, server._link
    monkeypatch.setattr(server, "body", lambda path: body(path.removeprefix(f"/{TOKEN}")))
    monkeypatch.setattr(server, "_link", lambda f: link(f).replace("/files/", f"/{TOKEN}/files/"))
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/{TOKEN}/simple/")
    url = f"{server.url}/{TOKEN}/files/addon-1.0-py3-none-any.whl"
    results = [build(lab, "--with", f"addon @ {url}", "--json")]
    results += [run_kit(kit := make_kit(lab)), grade(lab, kit), lab.smoke("out")]
    results += [lab.jaxbuild("index", "add", "site", "out")]
    assert [result.code for result in results] == [0] * 5
    assert results[3].checks["with:addon"]["status"] == "passed"
    assert not [result for result in results if TOKEN in result.out + result.err]
    files = [path for top in ("out", "kit", "site") for path in (lab.folder / top).rglob("*")]
    holding = [
        path.name for path in files if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]
    assert holding == ["pylock.toml"]
    packages = tomllib.loads((lab.folder / "out/pylock.toml").read_text())["packages"]
    assert packages[0]["wheels"][0]["url"] == url
    assert "addon==" not in (lab.folder / "out/requirements.txt").read_text()
