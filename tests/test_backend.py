"""The backend, called by the real frontends."""

import subprocess
import sys
import zipfile

import pytest

from jaxbuild import backend
from tests.helpers.demo import PLATFORM, write

pytestmark = pytest.mark.slow

BUILD = ("build", "--no-isolation", "--outdir", "wheels")
PIP = ("pip", "wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", "wheels", ".")


@pytest.fixture
def project(demo, tmp_path):
    demo.release("1.0", "2.0")
    demo.patch()
    write(
        tmp_path / "pyproject.toml",
        f"""
        [build-system]
        requires = []
        build-backend = "jaxbuild.backend"

        [tool.jaxbuild]
        platform = "{PLATFORM}"
        recipes = "{demo.recipes.name}"
        patches = ["{demo.patches.name}"]
        index-url = "{demo.server.index}"
        no-smoke = true
        """,
    )
    (tmp_path / "wheels").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    "command", [(*BUILD, "--config-setting=jax=1.0"), (*PIP, "--config-settings=jax=1.0")]
)
def test_a_frontend_gets_the_wheel_that_the_command_line_makes(project, demo, command):
    # `build` first makes an sdist, and builds the wheel from that.
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (wheel,) = project.glob("wheels/demo-1.0+jb.*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert b"return 42" in archive.read("demo/__init__.py")
    demo.build("--jax", "1.0")
    assert wheel.read_bytes() == (project / "out" / wheel.name).read_bytes()


def test_any_wheel_of_the_set_can_be_asked_for(project):
    name = backend.build_wheel("wheels", {"wheel": "Engine"})
    assert [path.name for path in project.glob("wheels/*")] == [name]
    assert name == "engine-2.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("settings", "code", "expected"),
    [
        ({"platfrom": PLATFORM}, 2, "Did you mean 'platform'?"),
        ({"wheel": "engin"}, 2, "Did you mean 'engine'?"),
        ({"python": 3.10}, 2, "must be in quotes"),
        ({"offline": "maybe"}, 2, "true or false"),
        ({"jax": "3.0"}, 2, "There is no"),
        ({"require": "hardware"}, 1, "`hardware` was required"),
    ],
)
def test_a_failure_is_explained_and_gives_no_wheel(project, capsys, settings, code, expected):
    with pytest.raises(SystemExit) as stopped:
        backend.build_wheel("wheels", settings)
    assert stopped.value.code == code
    assert expected in "".join(capsys.readouterr())
    assert not list(project.glob("wheels/*"))


def test_settings_that_are_no_table_are_bad_input(project):
    (project / "pyproject.toml").write_text("[[tool.jaxbuild]]\n")
    with pytest.raises(SystemExit) as stopped:
        backend.build_wheel("wheels")
    assert stopped.value.code == 2


def test_a_setting_given_twice_is_pointed_out_and_the_last_is_used(project, capsys):
    assert backend.build_wheel("wheels", {"jax": ["2.0", "1.0"]}).startswith("demo-1.0+")
    assert "jax takes one value" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["[tool", "x = " + "[" * 3000 + "]" * 3000], ids=["cut", "deep"])
def test_a_pyproject_that_cannot_be_parsed_is_bad_input(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(SystemExit) as ended:
        backend.build_wheel(str(tmp_path))
    assert ended.value.code == 2
