"""Plans made from upstream's real index and metadata."""

import pytest

from tests.helpers.demo import versions

pytestmark = pytest.mark.registry


def plan(jaxbuild, platform, release, python="3.11"):
    options = ("--platform", platform, "--jax", release, "--python", python)
    return jaxbuild("wheel", "--dry-run", "--json", *options)


@pytest.mark.parametrize(
    ("release", "jaxlib"),
    [("0.4.23", "0.4.23"), ("0.4.35", "0.4.34"), ("0.4.37", "0.4.36"), ("0.5.2", "0.5.1")],
)
def test_jaxlib_follows_jax_and_the_plugin_follows_jaxlib(jaxbuild, release, jaxlib):
    chosen = versions(plan(jaxbuild, "linux-cuda12", release))
    assert {name: version.partition("+")[0] for name, version in chosen.items()} == {
        "jax": release,
        "jaxlib": jaxlib,
        "jax-cuda12-plugin": jaxlib,
        "jax-cuda12-pjrt": jaxlib,
    }


def test_the_cpu_set_of_0_4_35_has_its_own_jaxlib(jaxbuild):
    assert versions(plan(jaxbuild, "linux-cpu", "0.4.35"))["jaxlib"] == "0.4.35"


@pytest.mark.libtpu
def test_libtpu_is_the_one_that_jax_pins(jaxbuild):
    libtpu = plan(jaxbuild, "linux-tpu", "0.7.2").json["wheels"][-1]
    assert (libtpu["version"], libtpu["route"], libtpu["closed"]) == ("0.0.23", "pin", True)


@pytest.mark.parametrize(
    ("platform", "release", "tag"),
    [
        ("linux-aarch64-cpu", "0.4.18", "aarch64"),
        ("linux-aarch64-cuda12", "0.7.2", "aarch64"),
        ("linux-aarch64-cuda13", "0.7.2", "aarch64"),
        ("linux-cuda13", "0.7.2", "x86_64"),
        ("mac-arm64-cpu", "0.4.13", "arm64"),
        ("mac-x86_64-cpu", "0.4.38", "x86_64"),
        ("win-cpu", "0.7.2", "win_amd64"),
    ],
)
def test_each_platform_gets_its_own_binaries(jaxbuild, platform, release, tag):
    _, *binaries = plan(jaxbuild, platform, release).json["wheels"]
    assert {wheel["file"].endswith(f"{tag}.whl") for wheel in binaries} == {True}


@pytest.mark.parametrize(
    ("platform", "release", "advice"),
    [
        ("win-cpu", "0.4.24", "--python 3.10"),
        ("linux-cpu", "0.4.17", "--jax 0.4.18"),
        ("linux-cpu", "0.4.32", "--jax 0.4.33"),
        ("linux-cpu", "0.12.1", "--python 3.12"),
        ("mac-x86_64-cpu", "0.5.0", "--jax 0.4.38"),
        ("linux-aarch64-cuda12", "0.4.38", "--jax 0.5.0"),
        ("linux-cuda13", "0.7.1", "--jax 0.7.2"),
        pytest.param("linux-tpu", "0.5.0", "--jax 0.5.1", marks=pytest.mark.libtpu),
    ],
)
def test_a_gap_exits_2_naming_the_nearest_release_or_python(jaxbuild, platform, release, advice):
    result = plan(jaxbuild, platform, release)
    assert result.code == 2
    assert advice in result.json["error"]["remedy"]


@pytest.mark.parametrize(
    ("release", "plugin", "pjrt"),
    [("0.9.2", "0.9.2.post1", "0.9.2"), ("0.10.1", "0.10.1.post1", "0.10.1.post1")],
)
def test_amds_post_releases_are_paired_by_their_own_pins(jaxbuild, release, plugin, pjrt):
    chosen = versions(plan(jaxbuild, "linux-rocm7", release, "3.12"))
    assert (chosen["jax-rocm7-plugin"], chosen["jax-rocm7-pjrt"]) == (plugin, pjrt)


def test_the_mps_plugin_has_its_own_numbers_and_is_a_third_partys(jaxbuild):
    report = plan(jaxbuild, "mac-arm64-mps", "0.10.2").json
    assert report["wheels"][-1]["version"] == "0.10.11"
    assert "jax-mps is a third party's binary" in report["notes"][0]
