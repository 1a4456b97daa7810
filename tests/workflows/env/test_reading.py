"""Reading projects as people really write them."""

import os
import shutil
from datetime import date

import pytest
from packaging.version import Version

from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import open_context
from jaxbuild.workflows.env.choosing import date_of, pythons_of
from jaxbuild.workflows.env.folder import draft_of
from jaxbuild.workflows.env.needs import Needs
from jaxbuild.workflows.env.places import refuse_namesakes
from jaxbuild.workflows.env.reading import read_project
from tests.helpers.demo import write
from tests.helpers.wheels import make_wheel

ARCHIVE = "https://storage.googleapis.com/jax-releases"


@pytest.fixture
def indexes(world):
    with open_context(Progress(), world.server.index, (), offline=False) as context:
        yield context.fetcher.indexes


@pytest.fixture
def read(world, indexes):
    def read(text=None, managed=("jax", "jaxlib")):
        needs = Needs(managed)
        read_project(str(text or world.project), needs, indexes)
        return needs

    return read


@pytest.mark.parametrize(
    ("line", "shown", "allowed", "refused"),
    [
        ("jaxlib==0.3.25+cuda11.cudnn82", "jaxlib==0.3.25+cuda11.cudnn82", "0.3.25", "0.3.24"),
        ("JAX[cuda11_cudnn82] >= 0.3 # GPU", "jax[cuda11_cudnn82]>=0.3", "0.4.1", "0.2.1"),
        (f'"jax[cuda]<0.4" -f {ARCHIVE}/jax_cuda_releases.html', "jax[cuda]<0.4", "0.3", "0.4"),
        (
            f"{ARCHIVE}/cuda11/jaxlib-0.1.75%2Bcuda11.cudnn82-cp39-none-manylinux2010_x86_64.whl",
            "jaxlib==0.1.75+cuda11.cudnn82 from a URL",
            "0.1.75",
            "0.1.76",
        ),
        (
            "jaxlib @ file:///gone/jaxlib-0.3.2-cp39-none-any.whl ; os_name == 'posix'",
            "jaxlib==0.3.2 from a URL",
            "0.3.2",
            "0.3.5",
        ),
        ("git+https://me:secret@example.org/google/jax.git@main", "jax from a URL", "0.4", None),
    ],
)
def test_the_ways_of_asking_for_jax(world, read, line, shown, allowed, refused):
    world.requires(line)
    needs = read()
    (pin,) = needs.pins
    assert str(pin) == shown and pin.allows(Version(allowed))
    assert not (refused and pin.allows(Version(refused)))
    assert not (needs.requirements or needs.places or needs.sources)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_includes_and_options_in_any_encoding(world, read, encoding, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    texts = {
        "requirements.txt": "-r 'more files/base.txt'\n-e ./sub[a]\nflax \\\n  >=0.3\n--pre\n"
        f"-i https://${{TOKEN}}@example.org/simple\n--find-links={ARCHIVE}/jax_releases.html\n"
        "pkg_resources==0.0.0\nsix @ file:///tmp/build/80754af9/six_1623709665295/work",
        "more files/base.txt": "-c limits.txt\n-r ../requirements.txt\noptax\n-f wheels",
        "more files/limits.txt": "numpy<2\njax<0.4",
        "sub/setup.py": "",
    }
    for name, text in texts.items():
        write(world.project / name, "").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    needs = read()
    assert needs.requirements == ["optax", "flax >=0.3", "--pre", "six"]
    assert (needs.constraints, [str(pin) for pin in needs.pins]) == (["numpy<2"], ["jax<0.4"])
    assert needs.places == {
        "--find-links": [(world.project / "more files/wheels").as_uri()],
        "--index-url": ["https://secret@example.org/simple"],
    }
    (source,) = needs.sources
    assert (source.place, source.extras, source.editable) == (world.project / "sub", "[a]", True)
    assert [change.name for change in needs.changes] == ["--find-links", "pkg-resources", "six"]


def test_an_environment_file_of_condas(world, read):
    for name in ("numpy", "torch", "ffmpeg", "icu"):
        world.wheel(name, "1.2.3")
    text = """
        dependencies:
          - python=3.9.7
          - conda-forge::jaxlib=0.3.15=cpu_py39h_0
          - numpy=1.2
          - pytorch==9
          - ffmpeg
          - icu=58.2=he6710b0_3
          - only-in-conda
          - pip
          - pip:
            - jax[cuda]==0.3.15
            - -r more.txt
    """
    write(world.project / "environment.yml", text)
    write(world.project / "more.txt", "flax")
    needs = read()
    assert needs.requirements == ["numpy==1.2.*", "torch", "flax"]
    assert [str(pin) for pin in needs.pins] == ["jaxlib==0.3.15", "jax[cuda]==0.3.15"]
    assert str(needs.python) == "==3.9.*"
    assert [change.asked for change in needs.changes] == ["torch==9", "ffmpeg, icu, only-in-conda"]


def test_poetrys_table(world, read):
    text = f"""
        [tool.poetry]
        name = "an-application"
        [tool.poetry.dependencies]
        python = "~3.9"
        jax = {{ version = "^0.3.4", extras = ["cuda"] }}
        flax = "^0.4 || ^0.6"
        plots = {{ version = "*", optional = true }}
        d4rl = {{ git = "https://example.org/d4rl.git", branch = "main" }}
        [[tool.poetry.source]]
        name = "jax"
        url = "{ARCHIVE}/jax_cuda_releases.html"
    """
    write(world.project / "pyproject.toml", text)
    needs = read()
    assert [str(wanted) for wanted in needs.named] == ["flax<0.7,>=0.6"]
    assert [str(pin) for pin in needs.pins] == ["jax[cuda]<0.4.0,>=0.3.4"]
    assert [source.place for source in needs.sources] == ["git+https://example.org/d4rl.git@main"]
    assert "3.9.99" in needs.python and "3.10" not in needs.python and not needs.places


def test_a_source_of_uvs_is_not_taken_from_the_index(world, read):
    text = """
        [project]
        dependencies = ["inhouse>=1", "optax"]
        optional-dependencies = { train = ["flax"], docs = ["sphinx"] }
        [tool.uv.sources]
        inhouse = { git = "https://example.org/inhouse", tag = "v1" }
    """
    needs = read(f"{write(world.project / 'pyproject.toml', text)}[train]")
    assert needs.requirements == ["optax", "flax"]
    assert [source.place for source in needs.sources] == ["git+https://example.org/inhouse@v1"]


def test_a_list_of_one_source_is_not_taken_from_the_index(world, read):
    text = "project.dependencies = ['lib']\ntool.uv.sources.lib = [{git = 'https://example.org/a'}]"
    needs = read(write(world.project / "pyproject.toml", text))
    assert (needs.requirements, needs.sources[0].place) == ([], "git+https://example.org/a")


@pytest.mark.parametrize(
    "text",
    [
        "project.dependencies = ['lib']\ntool.uv.sources.lib.index = 'ours'\n[[tool.uv.index]]",
        "tool.poetry.dependencies.lib = {version = '*', source = 'ours'}\n[[tool.poetry.source]]",
    ],
)
def test_a_namesake_never_takes_the_place_of_a_private_package(world, read, text):
    wheel = make_wheel(world.server.root / "ours/lib", "lib", "1", {"lib.py": ""})
    write(wheel.parent / "index.html", f'<a href="{wheel.name}">file</a>')
    index = f"name = 'ours'\nurl = '{world.server.url}/ours'"
    write(world.project / "pyproject.toml", f"{text}\n{index}")
    world.wheel("lib", "2")
    result = world.env("--as-of", "2021-06-01")
    assert result.code == 2 and "--without lib" in result.err

    shutil.copy(wheel, world.server.files)  # Now it is one project, on two indexes.
    with open_context(Progress(), world.server.index, (), offline=False) as context:
        context.fetcher.indexes.files("lib", afresh=True)
        refuse_namesakes(read(), context)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("requirements.txt", "flax\njax=0.3", "line 2"),
        ("requirements.txt", "-r missing.txt", "missing.txt"),
        ("requirements.txt", "-e", "lacks its value"),
        ("requirements.txt", "-i https://me:hunter2/x@example.org/", "not a valid URL"),
        ("requirements.txt", "-r https://me:hunter2@example.org/more.txt", "names a URL"),
        ("requirements.txt", "lib @ https://me:hunter2@[example/lib.whl", "line 1"),
        ("environment.yml", "dependencies:\n- a: https://me:hunter2@x: y", "line 2"),
        ("environment.yml", "", "not a conda environment"),
        ("pyproject.toml", "[project]\ndependencies = 3", "cannot be read"),
        ("pyproject.toml", "[project]\ndependencies = 'jax'", "must be a list"),
        ("environment.yml", "dependencies:\n- pip: flax", "not a conda environment"),
        ("environment.yml", "dependencies:\n- 2020-13-45", "not a conda environment"),
        (
            "pyproject.toml",
            "project.dependencies = ['lib']\ntool.uv.sources.lib = [{path = 'a'}, {path = 'b'}]",
            "several sources",
        ),
        ("pyproject.toml", "[tool.ruff]", "has no requirements.txt"),
    ],
)
def test_a_bad_file_is_named(world, read, name, text, said):
    write(world.project / name, text)
    with pytest.raises(BadInput, match=said) as caught:
        read()
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("text", ["requirements.txt", "some/folder", "https://example.org/a.git"])
def test_a_missing_path_is_not_looked_for_on_the_index(read, text):
    with pytest.raises(BadInput, match="is not a folder"):
        read(text)


def test_a_bad_date_points_to_the_help_of_env(world):
    result = world.env("--as-of", "2023-13-45")
    assert result.code == 2 and "jaxbuild env --help" in result.err


def test_the_date_without_git(world, read, indexes):
    world.wheel("lib", "1", "2022-03-04")
    world.wheel("lib", "2", "2023-03-04")

    def day(text=None):
        return date_of(read(text, ["demo"]), indexes)[0]

    assert (day("lib<2"), day("lib")) == (date(2022, 3, 4), date(2023, 3, 4))
    world.requires("demo==1.0", "lib==1")
    assert day() == date(2022, 3, 4)
    world.requires("demo", "lib==1")
    os.utime(world.project / "requirements.txt", (1_700_000_000, 1_700_000_000))
    assert day() == date(2023, 11, 14)
    with pytest.raises(BadInput, match="no index has"):
        day("lib==3")


@pytest.mark.parametrize(
    ("day", "minors"), [("2020-01-01", [8, 9]), ("2022-01-15", [9, 8]), ("2024-09-15", [11, 10])]
)
def test_the_python_of_a_date(day, minors):
    assert pythons_of(date.fromisoformat(day))[:2] == [Python(3, minor) for minor in minors]


def test_an_environment_comes_back_after_a_kill_between_the_renames(tmp_path):
    write(tmp_path / "env.jaxbuild-earlier/pyvenv.cfg", "earlier")
    write(tmp_path / "env.jaxbuild-draft/pyvenv.cfg", "draft")
    with draft_of(tmp_path / "env") as draft:
        assert not draft.exists()
    assert (tmp_path / "env/pyvenv.cfg").read_text() == "earlier"
