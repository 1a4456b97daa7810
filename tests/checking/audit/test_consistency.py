"""These wheels are stand-ins that have upstream's names and requirements, and no content."""

from importlib.metadata import PathDistribution

import pytest
from packaging.version import Version

from jaxbuild.checking.audit.set_audit import audit_installed
from jaxbuild.formats.catalog.loading import load_catalog

LINUX = "cp312-cp312-manylinux_2_27_x86_64"


@pytest.fixture
def misfit(audit, pack):
    """What the set check says of `jax` with these requirements and the other wheels."""

    def run(requires, *others, version="0.9.0", **options):
        jax = pack({}, "py3-none-any", "jax", version, requires=requires)
        wheels = [pack({}, (*other, LINUX)[2], *other[:2]) for other in others]
        return audit(jax, *wheels, **options).failed.get("set")

    return run


def test_jaxlib_must_be_within_the_bounds_of_jax(misfit):
    bounds = ["jaxlib<=0.9.0,>=0.8.3", "jaxlib==0.8.0; extra == 'ci'"]
    assert misfit(bounds, ("jaxlib", "0.9.0+jb.1.p0123abcd")) is None
    assert misfit(bounds, ("jaxlib", "0.9.0.dev20260101")) is None
    assert (
        misfit(bounds, ("jaxlib", "0.8.0")) == "jax 0.9.0 asks for jaxlib<=0.9.0,>=0.8.3, not 0.8.0"
    )


@pytest.mark.parametrize(("version", "fits"), [("0.4.12", True), ("0.4.14", False)])
def test_old_jax_bounds_jaxlib_through_its_extras(misfit, version, fits):
    extras = ["jaxlib==0.4.13; extra == 'cpu'", "jaxlib==0.4.11; extra == 'minimum-jaxlib'"]
    assert (misfit(extras, ("jaxlib", version)) is None) == fits


def test_a_recipes_extra_is_binding(misfit):
    catalog = load_catalog()
    recipe = catalog.recipe_for(catalog.platform("linux-cuda12"), Version("0.7.2"))
    requires = ["jaxlib>=0.4.34", "jaxlib==0.4.34; extra == 'cuda12'"]
    assert misfit(requires, ("jaxlib", "0.4.35")) is None
    assert "jaxlib==0.4.34, not 0.4.35" in misfit(requires, ("jaxlib", "0.4.35"), recipe=recipe)


@pytest.mark.parametrize("project", ["jax-cuda12-plugin", "jax-cuda13-pjrt"])
def test_a_plugin_must_be_of_jaxlibs_release(misfit, project):
    assert misfit([], ("jaxlib", "0.9.0+jb.1.p0123abcd"), (project, "0.9.0")) is None
    assert misfit([], ("jaxlib", "0.9.0"), (project, "0.9.2")) == (
        f"{project} 0.9.2 must be of the same release as jaxlib 0.9.0"
    )


def test_libtpu_must_meet_the_pin_of_jax(misfit):
    pin = ["libtpu==0.0.23.*; extra == 'tpu'"]
    assert misfit(pin, ("libtpu", "0.0.23.1")) is None
    assert "libtpu==0.0.23.*, not 0.0.17" in misfit(pin, ("libtpu", "0.0.17"))


def test_markers_are_judged_for_the_target(misfit):
    requires = ["engine<2; sys_platform == 'win32' and python_version == '3.12'"]
    assert misfit(requires, ("engine", "2")) is None
    assert "engine<2" in misfit(requires, ("engine", "2", "cp312-cp312-win_amd64"))


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        ("cp311-abi3-manylinux2014_x86_64", None),
        ("cp313-cp313-manylinux2014_x86_64", "no single Python"),
        ("cp313-abi3-manylinux2014_x86_64", "no single Python"),
        ("py3-none-manylinux2014_aarch64", "no single platform"),
        ("py3-none-win_amd64", "no single platform"),
    ],
)
def test_a_set_has_one_python_and_one_platform(misfit, tag, cause):
    detail = misfit([], ("a", "1"), ("b", "1", tag))
    assert cause in detail if cause else detail is None


def test_a_set_must_be_for_the_platform_asked_for(misfit):
    assert "cannot be installed on win-cpu" in misfit([], ("a", "1"), platform="win-cpu")


def test_a_set_has_one_wheel_of_each_project(misfit):
    assert "one wheel of a" in misfit([], ("a", "1"), ("a", "2"))


def test_two_wheels_may_share_only_identical_files(audit, pack):
    first = pack({"same.py": "", "other.py": "1"})
    second = pack({"same.py": "", "other.py": "2"}, name="second")
    fault = audit(first, second).fault("set")
    assert fault.startswith("demo and second ") and fault.endswith(" other.py")
    assert fault.count(".py") == 1


@pytest.mark.parametrize(("plugin", "status"), [("0.9.0", "passed"), ("0.9.2", "failed")])
def test_installed_projects_are_held_to_the_same_fit(tmp_path, plugin, status):
    installed = []
    for name, version in (("jaxlib", "0.9.0"), ("jax_cuda12_plugin", plugin)):
        folder = tmp_path / f"{name}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\nRequires-Dist: ?\n")
        installed.append(PathDistribution(folder))
    (folder / "WHEEL").write_text(f"Tag: {LINUX}\n")
    (check,) = audit_installed(installed, recipe=None)
    assert (check.name, check.status) == ("audit-set", status)
