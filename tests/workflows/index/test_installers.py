"""Real pip, uv and Poetry, each given the front page's own lines."""

import shutil
import sysconfig

import pytest

from jaxbuild.formats.report import KERNELS
from tests.helpers.wheels import make_wheel
from tests.workflows.index.projects import MINOR, PYTHON, SECOND_PYTHON, Project, versions_in
from tests.workflows.index.sets import make_set

pytestmark = [
    pytest.mark.needs("chromium", "chromedriver"),
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="installs linux-cpu"),
]
TOOLS = ("pip", "uv", "poetry")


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
