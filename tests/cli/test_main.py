import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.demo import write


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("whel",), "Did you mean 'wheel'?"),
        (("wheel", "--platfrom", "x"), "--platform"),
        (("wheel", "--platform", ""), "no recipe for the platform"),
        (("wheel", "--python", "2.7"), "not a Python version"),
        (("wheel", "--jax", "newest"), "`latest`"),
        (("wheel", "--jax", "0.7.2+jb.1"), "upstream's release: 0.7.2"),
        (("wheel", "--require", "real"), "hardware"),
        (("wheel", "--revision", "-1"), "--revision"),
        (("wheel", "--recipes", "absent"), "absent is not a folder"),
        (("wheel", "--skip-patch", "cusparse"), "Did you mean 'cusparse-gtsv'?"),
        (("repack", "absent-1-py3-none-any.whl"), "Cannot read"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_the_next_step(jaxbuild, arguments, expected):
    result = jaxbuild(*arguments, "--json")
    error = result.json["error"]
    assert (result.code, result.json["schema"], error["code"]) == (2, 1, 2)
    assert expected in error["message"] + error["remedy"]
    assert error["remedy"] in result.err


def test_an_index_that_cannot_be_reached_exits_4(jaxbuild):
    result = jaxbuild("wheel")
    assert (result.code, result.out) == (4, "")
    assert "127.0.0.1:9" in result.err


def test_a_release_is_not_called_deleted_while_an_index_cannot_be_reached(demo):
    demo.release("2.0")
    others = ("--find-links", demo.server.files, "--index-url", "http://127.0.0.1:9/simple")
    error = demo.plan("--jax", "1.0", *others).json["error"]
    assert "127.0.0.1:9" in error["message"]
    assert "deleted" not in error["message"]


def test_a_fault_of_ours_exits_70_without_a_traceback(jaxbuild, monkeypatch):
    monkeypatch.setattr("jaxbuild.cli.catalog_commands._short_row", lambda recipes: 1 / 0)
    result = jaxbuild("list")
    assert result.code == 70
    assert "ZeroDivisionError" in result.err
    assert "Traceback (" not in result.err
    assert "Traceback (" in Path(result.err.split()[-1]).read_text()


def test_every_command_in_the_help_has_help_of_its_own(jaxbuild):
    names = re.findall(r"^  ([a-z]+)  ", jaxbuild("--help").out, re.MULTILINE)
    assert len(names) >= 12
    for name in names:
        for option in ("-h", "--help"):
            assert jaxbuild(name, option).out.startswith(f"Usage: jaxbuild {name}")


@pytest.mark.parametrize(
    "row",
    [
        "linux-aarch64-cuda12 >=0.4.23 published lowered*",
        "linux-cuda11 >=0.3.25,<0.4.26 published inspected*",
        "linux-glibc217-cpu >=0.4.13,<0.12.2 conda-forge* emulated",
        "win-cpu 3 of 0.3.x, >=0.4.13 published* emulated*",
        "win-cuda12 0.4.11, 0.4.13 source attested*",
    ],
)
def test_list_shows_the_whole_range_and_marks_what_holds_for_a_part(jaxbuild, row):
    assert row.split() in [line.split() for line in jaxbuild("list").out.splitlines()]


def test_list_names_each_platform_with_its_proof(jaxbuild):
    platforms = {p["name"]: p for p in jaxbuild("list", "--json").json["platforms"]}
    levels = {r["releases"]: r["proof"]["level"] for r in platforms["linux-cuda12"]["recipes"]}
    assert levels[">=0.4.23"] == "tested"
    assert {line.split()[0] for line in jaxbuild("list").out.splitlines()[1:]} == set(platforms)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("wh", "wheel"), ("wheel --dry", "--dry-run"), ("doctor --platform linux-t", "linux-tpu")],
)
def test_the_shell_completes_commands_options_and_platforms(typed, offered):
    words = {"COMP_WORDS": f"jaxbuild {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | words | {"_JAXBUILD_COMPLETE": "bash_complete"}
    output = subprocess.check_output([sys.executable, "-m", "jaxbuild"], env=environment, text=True)
    assert output.split() == [f"plain,{offered}"]


def test_a_release_given_twice_is_pointed_out_and_the_last_is_built(demo):
    demo.release("1.0", "2.0")
    result = demo.build("--jax", "2.0", "--jax=1.0", "--dry-run", "--json")
    assert (result.code, result.json["jax"]) == (0, "1.0")
    assert "--jax takes one value" in result.err
    assert "jaxbuild matrix" in result.err


@pytest.mark.parametrize(
    ("arguments", "repeated"),
    [
        ("doctor --platform linux-tpu --platform linux-cpu", ["--platform"]),
        ("cache prune --older-than 1 --older-than=2", ["--older-than"]),
        ("index verify . --index-url https://a.b/ --index-url https://c.d/", ["--index-url"]),
        ("list --json --json --recipes . --recipes .", []),
        ("wheel --bazel-option --jax --bazel-option --jax --offline", []),
    ],
)
def test_any_option_that_takes_one_value_warns_when_repeated(jaxbuild, arguments, repeated):
    lines = jaxbuild(*arguments.split()).err.splitlines()
    assert [line.split()[1] for line in lines if "takes one value" in line] == repeated


def test_list_has_one_whole_row_for_each_platform_in_80_columns(jaxbuild, monkeypatch):
    names = [p["name"] for p in jaxbuild("list", "--json").json["platforms"]]
    assert "no kernel run" in jaxbuild("list", "--details").out
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    rows = jaxbuild("list").out.splitlines()[1:]
    assert [row.split()[0] for row in rows] == names
    assert max(map(len, rows)) <= 80


@pytest.mark.parametrize(
    ("text", "blocked"),
    [
        ('schema = 1\nplatform = "linux-new"\n', "linux-new"),
        ('schema = 1\nplatform = "win-cpu"\nreleases = ">="\n', "win-cpu"),
        ('schema = 1\ninclude = [\n  "win-cpu",\n]\nreleases = 1\n', "win-cpu"),
        ('schema = 1\ninclude = ["win-cpu"]\npatches = ["absent"]\n', "win-cpu"),
        ("# To do.\n", None),
    ],
)
def test_an_unfinished_recipe_blocks_only_its_own_platform(demo, jaxbuild, text, blocked):
    demo.release("1.0")
    write(demo.recipes / "draft.toml", text)
    result = demo.build()
    assert (result.code, "draft.toml is not valid" in result.err) == (0, True)
    for command in [("list",), *([("wheel", "--platform", blocked)] if blocked else [])]:
        error = jaxbuild(*command, "--recipes", demo.recipes, "--json").json["error"]
        assert (error["code"], "draft.toml" in error["message"]) == (2, True)


def test_a_recipe_that_is_not_toml_blocks_every_platform(demo):
    demo.release("1.0")
    write(demo.recipes / "draft.toml", 'schema = 1\nplatform = "win-cpu"\nreleases = ">=\n')
    result = demo.build()
    assert (result.code, "draft.toml is not valid TOML" in result.err) == (2, True)


def test_an_unfinished_recipe_that_could_be_for_any_platform_blocks_all(demo):
    demo.release("1.0")
    write(demo.recipes / "draft.toml", 'schema = 1\ninclude = ["linux-dmeo"]\n')
    assert demo.build().code == 2
