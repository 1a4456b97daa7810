"""One lock for a team's systems, made by the real uv, Poetry and pixi from `index lines`."""

import shutil
import sysconfig

import pytest
import yaml

from tests.helpers.wheels import make_wheel
from tests.workflows.index.projects import (
    MAC,
    MINOR,
    PYTHON,
    SECOND_PYTHON,
    WINDOWS,
    Project,
    of_jax,
    versions_in,
)
from tests.workflows.index.sets import TAGS, depend_on, edit_report, make_set, wheel_record

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="installs on Linux"),
]
UV_SYSTEMS = {"darwin": "macos", "win32": "windows"}


def optin(tool):
    return pytest.param(tool, marks=pytest.mark.optin)


@pytest.fixture
def site(server):
    return server.root / "a site (mine)"


@pytest.fixture
def steps(jaxbuild, server, site):
    def read(tool, *options):
        url = f"{server.url}/{site.name}"
        result = jaxbuild("index", "lines", url, "--tool", tool, "--json", *options)
        return [step["text"] for step in result.json["steps"]]

    return read


@pytest.fixture
def project(server, tmp_path):
    """It uses jax through a library. Its default index has our release, and a newer one."""
    make_wheel(server.files, "flax", "1", {}, requires=["jax", "numpy"])
    make_wheel(server.files, "vendor-library", "1", {})
    for version in ("1.0", "1.1", "2.0"):
        make_wheel(server.files, "numpy", version, {})
    for release in ("0.7.2", "0.9.0"):
        make_wheel(server.files, "jax", release, {}, requires=[f"jaxlib=={release}"])
        for abi in (f"cp3{MINOR}", f"cp3{MINOR + 1}"):
            for tag in TAGS.values():
                make_wheel(server.files, "jaxlib", release, {}, tag=f"{abi}-{abi}-{tag}")
    return Project(tmp_path / "project", f">={PYTHON}", server.index, ["flax"])


def locked(project, tool, system, python=PYTHON):
    if tool == "uv":
        return project.from_the_lock_on(python, UV_SYSTEMS[system["sys_platform"]])
    return of_jax(project.in_poetrys_lock(system, python))


def with_extra(folder, extra):
    edit_report(folder, lambda report: report.update(extra=extra))
    return folder


def gpu_set(parent, numpy, **options):
    folder = make_set(parent, platform="linux-cuda12", python=PYTHON, **options)
    version = versions_in(folder)["jax"]
    plugin = make_wheel(folder, "jax-cuda12-plugin", version, {}, tag=f"py3-none-{TAGS['linux']}")
    edit_report(folder, lambda report: report["wheels"].append(wheel_record(plugin)))
    return depend_on(with_extra(folder, "vendor"), numpy=numpy)


@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_one_lock_serves_a_linux_gpu_a_mac_and_windows_and_follows_a_rebuild(
    add, steps, project, server, tmp_path, tool
):
    """At first all three have the same jax and jaxlib, and only the extra differs."""
    linux = gpu_set(tmp_path, numpy="1.0", upstream=server)
    mac, windows = (
        with_extra(make_set(tmp_path, platform=platform, python=PYTHON, upstream=server), "cpu")
        for platform in ("mac-arm64-cpu", "win-cpu")
    )
    add(linux, mac, windows)
    project.follow(steps(tool))
    others = {"flax": "1", "vendor-library": "1"}
    assert project.everything_installed() == versions_in(linux) | others | {"numpy": "1.0"}

    linux = gpu_set(tmp_path, numpy="1.1", label="jb.2.p1", jaxlib_label="jb.2.pa")
    mac = make_set(tmp_path, platform="mac-arm64-cpu", python=PYTHON, jaxlib_label="jb.2.pb")
    assert add(linux, with_extra(mac, "cpu")).code == 0
    project.follow(steps(tool))
    assert project.everything_installed() == versions_in(linux) | others | {"numpy": "1.1"}
    assert locked(project, tool, MAC) == versions_in(mac)
    assert locked(project, tool, WINDOWS) == versions_in(windows)


@pytest.mark.parametrize("tool", ["uv", optin("poetry")])
def test_a_system_with_no_set_does_not_get_stock_jax(add, steps, project, server, tmp_path, tool):
    linux = make_set(tmp_path, python=PYTHON, upstream=server)
    add(linux, make_set(tmp_path, platform="mac-arm64-cpu", python=PYTHON, label="jb.1.p2"))
    project.follow(steps(tool))
    assert locked(project, tool, WINDOWS, SECOND_PYTHON) == versions_in(linux)


def test_a_set_that_failed_is_not_put_together_from_the_default_index(
    add, steps, project, server, tmp_path
):
    linux = make_set(tmp_path, python=PYTHON, upstream=server)
    add(linux, make_set(tmp_path, platform="win-cpu", python=PYTHON, failed=True))
    project.follow(steps("uv"))
    assert project.installed() == versions_in(linux)
    with pytest.raises(AssertionError, match=r"(?s)uv pip install.*jaxlib"):
        locked(project, "uv", WINDOWS)


@pytest.mark.parametrize("tool", ["uv", optin("pip"), optin("poetry")])
def test_an_unchanged_wheel_is_not_replaced_by_a_later_patched_one(
    add, steps, project, server, tmp_path, tool
):
    first = make_set(tmp_path, python=PYTHON)
    add(first)
    lines = steps(tool)
    add(make_set(tmp_path, python=PYTHON, label="jb.2.p1", jaxlib_label="jb.2.pa"))
    project.follow(lines)
    assert project.installed() == versions_in(first)


def test_pip_holds_the_tested_dependencies_from_a_folder(add, project, tmp_path):
    folder = depend_on(make_set(tmp_path, python=PYTHON), numpy="1.0")
    line = add(folder, "--json").json["results"][0]["install"]
    project.run(f"{line} flax")
    assert project.everything_installed() == versions_in(folder) | {"flax": "1", "numpy": "1.0"}


def use_pixi(project):
    """Its map from conda's names to Python's is a local file, so it asks only the registries."""
    (project.folder / "names.json").write_text("{}")
    project.file = project.folder / "pixi.toml"
    project.python = project.folder / ".pixi/envs/default/bin/python"
    project.env["VIRTUAL_ENV"] = str(project.folder / ".pixi/envs/default")
    project.file.write_text(
        '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
        'conda-pypi-map = { conda-forge = "names.json" }\n'
    )


def in_pixis_lock_for_a_mac(project):
    lock = yaml.safe_load((project.folder / "pixi.lock").read_text())
    urls = {entry.get("pypi") for entry in lock["environments"]["default"]["packages"]["osx-arm64"]}
    packages = [package for package in lock["packages"] if package.get("pypi", "") in urls]
    return of_jax({package["name"]: package["version"] for package in packages})


@pytest.mark.optin
@pytest.mark.registry
@pytest.mark.parametrize(
    "tool", ["pip", "uv", "poetry", pytest.param("pixi", marks=pytest.mark.needs("pixi"))]
)
def test_real_sets_for_linux_and_a_mac_share_a_lock_that_follows_a_rebuild(
    add, jaxbuild, steps, tmp_path, tool
):
    """In 0.4.25, jaxlib is patched too, and has another version on each platform."""

    def publish(platform, revision):
        folder = tmp_path / f"{platform}-{revision}"
        wanted = ("--platform", platform, "--jax", "0.4.25", "--python", PYTHON)
        built = jaxbuild("wheel", *wanted, "--revision", revision, "--no-smoke", "--out", folder)
        if "has one on Python" in built.err:
            pytest.skip("jax 0.4.25 has no wheels for this Python")
        assert add(folder).code == 0
        return folder

    project = Project(tmp_path / "project", f">={PYTHON},<{SECOND_PYTHON}")
    if tool == "pixi":
        use_pixi(project)
    mac = publish("mac-arm64-cpu", 100)
    for revision in (100, 101):
        linux = publish("linux-cpu", revision)
        project.follow(steps(tool, *["--platform", "linux-cpu"] * (tool == "pip")))
        tested = (linux / "constraints.txt").read_text().splitlines()[1:]
        installed = project.everything_installed(f"--python {project.python}")
        assert {f"{name}=={version}" for name, version in installed.items()} >= set(tested)
    assert versions_in(linux)["jaxlib"] != versions_in(mac)["jaxlib"]
    if tool == "pixi":
        assert in_pixis_lock_for_a_mac(project) == versions_in(mac)
    elif tool != "pip":
        assert locked(project, tool, MAC) == versions_in(mac)
    solve = "import jax.numpy as jnp; print(jnp.linalg.solve(2 * jnp.eye(2), jnp.ones(2)))"
    assert project.run(f"{project.python} -c '{solve}'") == "[0.5 0.5]\n"
    shutil.rmtree(project.folder)
