import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.ranges import VersionRange
from jaxbuild.support.errors import BadInput


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("windows-cpu", "win-cpu"),
        ("Windows-AMD64-CPU", "win-cpu"),
        ("linux-x86_64-cpu", "linux-cpu"),
        ("linux_x86-64_cuda-12", "linux-cuda12"),
        ("linux-arm64-cu13", "linux-aarch64-cuda13"),
        ("macos-arm64-cpu", "mac-arm64-cpu"),
        ("darwin-aarch64-cpu", "mac-arm64-cpu"),
        (" mac-cpu ", "mac-x86_64-cpu"),
    ],
)
def test_common_spellings_name_a_platform(spelling, name):
    assert load_catalog().platform(spelling).name == name


@pytest.mark.parametrize(
    ("typo", "name"), [("linux-cdua12", "linux-cuda12"), ("lnux-tpu", "linux-tpu")]
)
def test_a_typo_gets_the_nearest_name(typo, name):
    with pytest.raises(BadInput) as caught:
        load_catalog().platform(typo)
    assert f"Did you mean '{name}'?" in caught.value.remedy


@pytest.mark.parametrize(
    ("platform", "tag", "accepted"),
    [
        ("linux-cpu", "manylinux2014_x86_64", True),
        ("linux-cpu", "manylinux_2_27_x86_64", True),
        ("linux-cpu", "musllinux_1_2_x86_64", False),
        ("linux-cpu", "macosx_10_14_x86_64", False),
        ("linux-aarch64-cpu", "manylinux2014_x86_64", False),
        ("mac-arm64-cpu", "macosx_11_0_universal2", True),
        ("win-cpu", "win_amd64", True),
        ("win-cpu", "win_arm64", False),
    ],
)
def test_a_platform_accepts_only_its_own_tags(platform, tag, accepted):
    assert Platform.parse(platform).accepts(tag) is accepted


@pytest.mark.parametrize("version", ["0.7.2.dev20260101", "0.7.2rc1", "0.7.2+cuda12"])
def test_a_nightly_falls_in_the_range_of_the_release_that_it_leads_to(version):
    assert Version(version) in VersionRange.parse(">=0.7.2")
    assert Version(version) not in VersionRange.parse("<0.7.2")


def test_a_list_of_ranges_is_their_union():
    releases = VersionRange.parse(["==0.3.5", "==0.3.7"])
    assert [v for v in ("0.3.5", "0.3.6", "0.3.7") if Version(v) in releases] == ["0.3.5", "0.3.7"]
