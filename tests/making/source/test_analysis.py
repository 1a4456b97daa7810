"""`--analyze`, on the miniature."""

import re
import shlex

import pytest

from tests.helpers.miniature import flag_diff

optin = pytest.mark.optin


@pytest.mark.registry
@pytest.mark.needs("g++")
@pytest.mark.parametrize(
    ("era", "target"),
    [
        ("A", "//build:build_wheel"),
        pytest.param("B", "//jaxlib/tools:build_wheel", marks=optin),
        pytest.param("C", "//jaxlib/tools:build_wheel", marks=optin),
        pytest.param("D", "//jaxlib/tools:build_wheel", marks=optin),
        pytest.param("E", "//jaxlib/tools:jaxlib_wheel", marks=optin),
        pytest.param("F", "//jaxlib/tools:jaxlib_wheel", marks=optin),
    ],
)
def test_real_bazel_analyzes_the_scripts_own_target_and_compiles_nothing(
    era, target, miniature, bazel, jaxbuild, tmp_path
):
    mini = miniature(era)
    mini.patch("mine", f"source:{mini.dependency}", flag_diff("UsersPatch"))
    mini.write("jaxlib/kernel.c", "This would not compile.")

    result = jaxbuild(*mini.recipe(), "--bazel", bazel, "--analyze", "--json")

    assert result.code == 0, result.out
    (wheel,) = result.json["wheels"]
    assert (wheel["source"]["analyzed"], wheel["source"]["bazel"]) == ([target], "6.5.0")
    assert (result.json["status"], wheel["sha256"], wheel["patches"]) == ("planned", None, ["mine"])
    assert not (tmp_path / "dist").exists()


@pytest.mark.registry
@pytest.mark.needs("g++")
def test_a_build_that_cannot_start_fails_with_bazels_error(miniature, bazel, jaxbuild):
    mini = miniature("E")
    (mini.tree / "jaxlib/__init__.py").unlink()

    result = jaxbuild(*mini.recipe(), "--bazel", bazel, "--analyze")

    assert result.code == 4 and "no such target '//jaxlib:__init__.py'" in result.err


def test_a_machine_that_is_too_small_to_compile_can_analyze(miniature, jaxbuild, tmp_path):
    stand_in = tmp_path / "bazel"
    seen = shlex.quote(str(tmp_path / "options"))
    stand_in.write_text(f"#!/bin/sh\ncat .jaxbuild.bazelrc >{seen} 2>/dev/null\necho bazel 6.5.0\n")
    stand_in.chmod(0o755)
    needs = {"disk_gb": 1e9, "memory_gb": 1e9}
    arguments = [*miniature("E").recipe(machine=needs), "--bazel", stand_in, "--analyze"]

    result = jaxbuild(*arguments)

    assert result.code == 0 and "warning: disk" in result.err and "warning: memory" in result.err
    assert "Bazel analyzed //jaxlib/tools:jaxlib_wheel." in result.out
    assert re.search(r"--jobs=\d", (tmp_path / "options").read_text())
    assert jaxbuild(*arguments, "--container").code == 2


def test_a_set_that_compiles_nothing_has_nothing_to_analyze(demo):
    demo.recipe()
    demo.release("1.0")

    result = demo.build("--analyze")

    assert result.code == 2 and "--from-source" in result.err
