"""Real pip, uv and Poetry, each given the front page's own lines."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest
from uv import find_uv_bin

from jaxbuild.formats.report import KERNELS
from tests.helpers.wheels import make_wheel
from tests.workflows.index.sets import make_set

pytestmark = [
    pytest.mark.needs("chromium", "chromedriver"),
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="installs linux-cpu"),
]
MINOR = sys.version_info.minor
PYTHON, SECOND_PYTHON = f"3.{MINOR}", f"3.{MINOR + 1}"
TOOLS = ("pip", "uv", "poetry")


class Project:
    """A user's project and its environment. `stock` replaces the default index."""

    def __init__(self, folder, pythons, stock=None):
        self.folder = folder
        self.python = folder / ".venv/bin/python"
        self.env = {name: text for name, text in os.environ.items() if name != "CONDA_PREFIX"}
        self.env |= {
            "VIRTUAL_ENV": str(folder / ".venv"),
            "PIP_COMPILE": "no",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_CACHE_DIR": str(folder.parent / "uv-cache"),
            "POETRY_CACHE_DIR": str(folder.parent / "poetry-cache"),
            "POETRY_KEYRING_ENABLED": "false",
        }
        folder.mkdir()
        self.append(f'[project]\nname = "mine"\nversion = "1"\nrequires-python = "{pythons}"')
        if stock:
            self.env |= {"PIP_INDEX_URL": stock, "UV_DEFAULT_INDEX": stock}
            self.append(f'[[tool.poetry.source]]\nname = "stock"\nurl = "{stock}"')
        self.run(f"uv venv --python {shlex.quote(sys.executable)}")

    def append(self, text):
        with (self.folder / "pyproject.toml").open("a") as file:
            file.write(f"\n{text}\n")

    def run(self, line):
        tool, *arguments = shlex.split(line)
        program = {
            "pip": [sys.executable, "-m", "pip", "--python", self.python],
            "uv": [find_uv_bin()],
            "poetry": [sys.executable, "-m", "poetry", "--no-interaction"],
        }[tool]
        done = subprocess.run(
            [*program, *arguments], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def follow(self, steps):
        for step in steps:
            if step.startswith("[["):
                self.append(step)
            else:
                for line in step.splitlines():
                    self.run(line)

    def installed(self, where=""):
        listed = json.loads(self.run(f"uv pip list --format=json {where}"))
        return {p["name"]: p["version"] for p in listed if p["name"] in ("jax", "jaxlib")}

    def from_the_lock_on(self, python):
        """What uv installs for another Python, which need not be on this machine."""
        self.run("uv export --locked --no-emit-project --output-file pylock.toml")
        self.run(f"uv pip install -r pylock.toml --python-version {python} --target other")
        (wheel,) = self.folder.glob("other/jaxlib-*.dist-info/WHEEL")
        assert f"Tag: cp{python.replace('.', '')}-" in wheel.read_text()
        return self.installed("--target other")


def versions_in(folder):
    wheels = json.loads((folder / "report.json").read_text())["wheels"]
    return {wheel["name"]: wheel["version"] for wheel in wheels}


@pytest.fixture
def site(server):
    return server.root / "a site (mine)"


@pytest.fixture
def steps(page, server):
    def read(tool, release):
        page.open(f"{server.url}/a site (mine)/")
        page.choose(platform="linux-cpu", python=PYTHON, release=release)
        return page.steps(tool)

    return read


@pytest.fixture
def project(server, tmp_path):
    """Its default index has the same release as ours, and a newer one."""
    for release in ("0.7.2", "0.9.0"):
        make_wheel(server.files, "jax", release, {}, requires=[f"jaxlib=={release}"])
        for abi in (f"cp3{MINOR}", f"cp3{MINOR + 1}"):
            make_wheel(
                server.files, "jaxlib", release, {}, tag=f"{abi}-{abi}-manylinux_2_17_x86_64"
            )
    return Project(tmp_path / "project", f">={PYTHON}", server.index)


@pytest.mark.parametrize("tool", TOOLS)
def test_each_installer_takes_every_patched_wheel(add, steps, project, tmp_path, tool):
    own = make_set(tmp_path, python=PYTHON, jaxlib_label="jb.1.paaaaaaaa")
    second = make_set(tmp_path, python=SECOND_PYTHON, jaxlib_label="jb.1.pbbbbbbbb")
    add(own, second)
    project.run("uv pip install jax==0.7.2")
    project.follow(steps(tool, "0.7.2"))
    assert project.installed() == versions_in(own)
    if tool == "uv":
        assert project.from_the_lock_on(SECOND_PYTHON) == versions_in(second)


@pytest.mark.parametrize("tool", TOOLS)
def test_each_installer_takes_a_nightly_that_is_only_linked_to(
    add, steps, project, server, tmp_path, tool
):
    night = make_set(tmp_path, "0.8.0.dev20260101", python=PYTHON, upstream=server)
    # Upstream keeps its nightlies off the default index.
    (linked,) = server.files.glob("*dev*")
    linked.rename(server.root / linked.name)
    report = night / "report.json"
    report.write_text(report.read_text().replace("/files/", "/"))
    add(night)
    project.follow(steps(tool, "0.8.0.dev20260101"))
    assert project.installed() == versions_in(night)


def test_uv_locks_a_python_that_we_did_not_build_for(add, steps, project, server, tmp_path):
    folder = make_set(tmp_path, python=PYTHON, upstream=server)
    add(folder)
    project.follow(steps("uv", "0.7.2"))
    assert project.from_the_lock_on(SECOND_PYTHON) == versions_in(folder)


def test_pip_reads_the_flat_page(add, project, server, site, tmp_path):
    folder = make_set(tmp_path, python=PYTHON, upstream=server)
    add(folder)
    links = f"{server.url}/{site.name}/linux-cpu/links.html"
    project.run(f"pip install --no-index --find-links '{links}' jax")
    assert project.installed() == versions_in(folder)
    assert any(path.endswith(".whl.metadata") for path, _ in server.requests)


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.parametrize(
    ("tool", "release"),
    [
        # In 0.4.13, jaxlib is patched too.
        (tool, release)
        for release in ("0.7.2", "0.4.13")
        for tool in TOOLS
    ],
)
def test_real_jax_from_the_pages_line_passes_the_kernels(
    add, jaxbuild, steps, tmp_path, tool, release
):
    folder = tmp_path / "set"
    built = jaxbuild("wheel", "--jax", release, "--python", PYTHON, "--no-smoke", "--out", folder)
    if "has one on Python" in built.err:
        pytest.skip(f"jax {release} has no wheels for this Python")
    assert add(folder, "--link").code == 0  # This machine's index may be a private mirror.
    two_pythons = (tool, release) == ("uv", "0.7.2")
    project = Project(tmp_path / "project", f">={PYTHON},<3.{MINOR + 1 + two_pythons}")
    project.follow(steps(tool, release))
    assert project.installed() == versions_in(folder)
    assert "+jb." in project.installed()["jax"]
    checks = jaxbuild("smoke", "--env", project.python, "--json").json["checks"]
    statuses = {check["name"]: check["status"] for check in checks}
    assert [statuses[name] for name in KERNELS] == ["passed"] * 3
    if two_pythons:
        assert project.from_the_lock_on(SECOND_PYTHON) == versions_in(folder)
    shutil.rmtree(project.folder)
