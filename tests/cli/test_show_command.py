"""`jaxbuild show`."""

import pytest

from tests.helpers.demo import write

MINE = """
schema = 1
include = ["linux-cuda12"]
releases = "==0.7.2"
wheels.jaxlib.index = "https://me:secret@example.com/simple"
"""


def names(recipe):
    return [patch["name"] for patch in recipe["patches"]]


def sections(text):
    """The words under each title of a summary. Those of several recipes are joined."""
    found = {}
    for line in text.splitlines():
        if line.startswith("--"):
            break
        if line[:14].strip():
            words = found.setdefault(line[:14].strip(), [])
        words += line[14:].split()
    return {title: " ".join(words) for title, words in found.items()}


def test_the_summary_of_every_shipped_platform_fits_one_screen(jaxbuild):
    for platform in jaxbuild("list", "--json").json["platforms"]:
        result = jaxbuild("show", platform["name"])
        lines = result.out.splitlines()
        assert result.code == 0
        assert len(lines) <= 40, platform["name"]
        assert max(map(len, lines)) <= 100, platform["name"]
        shown = sections(result.out)
        for recipe in platform["recipes"]:
            assert recipe["summary"] in shown["Platform"]
            assert recipe["releases"] in shown["Releases"]
            assert recipe["proof"]["level"] in shown["Proof"]
            assert set(recipe["wheels"]) <= set(shown["Wheels"].split())


@pytest.mark.parametrize(
    ("platform", "origin"),
    [
        ("linux-cpu", "jaxlib the published wheel"),
        ("linux-noavx-cpu", "jaxlib made from conda-forge's packages"),
        ("win-cuda11", "jaxlib compiled from source; --prebuilt"),
        ("mac-arm64-mps", "jax-mps a third party's wheel"),
        ("linux-tpu", "libtpu the published wheel (closed source)"),
    ],
)
def test_the_summary_says_where_a_wheel_comes_from(jaxbuild, platform, origin):
    assert origin in sections(jaxbuild("show", platform).out)["Wheels"]


def test_the_summary_has_only_the_patches_and_issues_of_the_releases_that_it_is_for(jaxbuild):
    every = sections(jaxbuild("show", "linux-cuda12").out)
    assert "nvcc-namespace" in every["Patches"]
    assert "ml-dtypes-bound" not in every["Patches"]  # It is for a release before the recipe's.
    assert "jaxlib-with-executable-stack" in every["Known issues"]
    assert "before-batched-tridiagonal" not in every["Known issues"]
    one = sections(jaxbuild("show", "linux-cuda12", "--jax", "0.7.2").out)
    assert "cusparse-gtsv" in one["Patches"]
    assert "nvcc-namespace" not in one["Patches"]
    assert "jaxlib-with-executable-stack" not in one["Known issues"]
    assert "with the NVIDIA GPU solve, random, tridiagonal" in one["Checks"]


def test_the_summary_of_a_users_recipe_names_its_files_and_hides_credentials(jaxbuild, tmp_path):
    mine = write(tmp_path / "mine.toml", MINE)
    text = jaxbuild("show", "linux-cuda12", "--jax", "0.7.2", "--recipes", tmp_path).out
    shown = sections(text)
    assert shown["Files"].startswith(str(mine))
    assert "accelerators/cuda" in shown["Files"]
    assert "https://****@example.com/simple" in shown["Wheels"]
    assert "secret" not in text


def test_all_does_not_change_the_json(jaxbuild):
    command = ("show", "linux-cpu", "--json")
    assert jaxbuild(*command, "--all").json == jaxbuild(*command).json


def test_each_value_comes_with_the_file_that_set_it_last(jaxbuild, tmp_path):
    mine = write(tmp_path / "mine.toml", MINE)
    command = ("show", "linux-cuda12", "--jax", "0.7.2", "--recipes", tmp_path)
    (recipe,) = jaxbuild(*command, "--json").json["recipes"]
    values = {".".join(map(str, v["key"])): (v["value"], v["file"]) for v in recipe["values"]}
    assert values["releases"] == ("==0.7.2", str(mine))
    assert values["wheels.jaxlib.follows"] == ("jax", "recipes/parts/jax.toml")
    assert values["wheels.jaxlib.index"] == ("https://****@example.com/simple", str(mine))
    assert values["checks.device.name"] == ("NVIDIA GPU", "recipes/accelerators/cuda.toml")
    assert values["wheels.jax"] == ({}, "recipes/parts/jax.toml")
    assert [v["version"] for key, (v, _) in values.items() if "trees" in key] == ["0.7.2"]
    text = jaxbuild(*command, "--all").out
    assert '  # from recipes/accelerators/cuda.toml\n  name = "NVIDIA GPU"' in text
    assert "secret" not in text


def test_a_release_narrows_the_recipes_and_patches_and_applies_the_rules(jaxbuild):
    every = jaxbuild("show", "win-cpu", "--json").json["recipes"]
    assert len(every) == 2
    (old,) = jaxbuild("show", "win-cpu", "--jax", "0.3.7", "--json").json["recipes"]
    (new,) = jaxbuild("show", "win-cpu", "--jax", "0.7.2", "--json").json["recipes"]
    assert "int64-arange" in set(names(old)) - set(names(new))
    assert old["checks"][0]["options"]["uniform"] != new["checks"][0]["options"]["uniform"]
    assert "solve" in new["checks"][0]["checks"]


@pytest.mark.parametrize("platform", ["linux-cuda12", "linux-iree", "win-cuda12", "win-cuda13"])
def test_every_value_is_shown_within_80_columns(jaxbuild, platform):
    text = jaxbuild("show", platform, "--all").out
    assert f'platform = "{platform}"' in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["linux-cuda21"], "Did you mean"),
        (["linux-cuda13", "--jax", "0.5"], "Its releases are >=0.7.2."),
        (["linux-cpu", "--jax", "latest"], "Give one such as 0.7.2."),
    ],
)
def test_what_cannot_be_shown_is_refused(jaxbuild, arguments, expected):
    result = jaxbuild("show", *arguments)
    assert (result.code, expected in result.err) == (2, True)
