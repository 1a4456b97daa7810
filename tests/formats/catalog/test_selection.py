"""Which recipe fits given wheels, and which patches they get."""

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.selection import recognize

CATALOG = load_catalog()


def versions(**wheels):
    return {name.replace("_", "-"): Version(version) for name, version in wheels.items()}


@pytest.mark.parametrize(
    ("platform", "wheels", "release"),
    [
        ("win-cpu", versions(jax="0.3.7", jaxlib="0.3.7"), "0.3.7"),
        ("win-cpu", versions(jaxlib="0.4.30+jb.1.pabc"), "0.4.30"),
        ("linux-aarch64-jetson-cuda12", versions(jax_cuda12_pjrt="0.6.2"), "0.6.2"),
        ("linux-aarch64-jetson-cuda12", versions(jax_cuda12_pjrt="0.8.1"), "0.8.1"),
    ],
)
def test_wheels_get_the_recipe_that_a_build_of_their_release_uses(platform, wheels, release):
    platform = CATALOG.platform(platform)
    built_with = CATALOG.recipe_for(platform, Version(release))
    assert CATALOG.recipe_for_wheels(platform, wheels) is built_with
    assert CATALOG.nearest_recipe(platform, wheels) is built_with
    assert recognize(wheels, [platform], CATALOG) is built_with


def test_a_wheel_with_its_own_numbering_is_not_taken_for_a_release():
    tpu = CATALOG.platform("linux-tpu")
    assert CATALOG.recipe_for_wheels(tpu, versions(libtpu="0.0.23")).platform == tpu


def test_a_release_with_no_recipe_is_checked_against_the_nearest():
    platform, wheels = CATALOG.platform("mac-x86_64-cpu"), versions(jaxlib="0.1.60")
    assert CATALOG.recipe_for_wheels(platform, wheels) is None
    assert CATALOG.nearest_recipe(platform, wheels).platform == platform


def test_a_wheel_gets_only_the_patches_that_all_of_its_platforms_get():
    def names(*platforms):
        found = CATALOG.patches_for_wheel("jax", Version("0.3.7"), platforms)
        return {patch.name for patch in found}

    windows, linux = CATALOG.platform("win-cpu"), CATALOG.platform("linux-cpu")
    assert "source-set-pins" in names(windows) - names(windows, linux)
    assert names() == names(*CATALOG.platforms) < names(windows)
