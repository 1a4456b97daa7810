import subprocess
import sys

import pytest

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.support.host import Python
from tests.helpers.demo import PLATFORM, RECIPE, write
from tests.workflows.ci.stand_in_actions import ROOT

WINDOWS = "win-demo"


@pytest.fixture
def matrix(demo, jaxbuild):
    demo.recipe(top='runner = "penguin"')
    write(demo.recipes / "win.toml", '    runner = "pane"' + RECIPE.replace(PLATFORM, WINDOWS))
    demo.publish("1.0")
    for tag in ("cp311-cp311-linux_x86_64", "cp312-cp312-linux_x86_64", "cp311-cp311-win_amd64"):
        demo.engine("1.0", tag)
    own = ("--recipes", demo.recipes, "--patches", demo.patches, "--index-url", demo.server.index)
    return lambda *arguments: jaxbuild("matrix", *own, *arguments)


def names(result):
    assert result.code == 0, result.err
    return [job["name"] for job in result.json["include"]]


def test_it_prints_one_line_with_only_the_jobs(matrix):
    result = matrix("--platform", WINDOWS, "--python", "3.11", "--jax", "latest", "--jax", "1.0")
    job = {"platform": WINDOWS, "python": "3.11", "jax": "1.0", "runner": "pane"}
    job |= {"identifier": "cp311-win_amd64", "name": "win-demo-1.0-cp311", "compiles": False}
    assert result.json == {"include": [job]}
    assert result.out.count("\n") == 1


def test_a_python_that_upstream_does_not_serve_is_left_out_with_a_warning(matrix):
    result = matrix("--platform", f"{PLATFORM}\n {WINDOWS}", "--python", "3.11, 3.12", "--jax", "")
    assert names(result) == ["linux-demo-1.0-cp311", "linux-demo-1.0-cp312", "win-demo-1.0-cp311"]
    assert "win-demo set of demo 1.0 on Python 3.12" in result.err


def test_a_named_platform_with_no_set_is_an_error_or_a_job_that_will_fail(matrix):
    both = ("--platform", PLATFORM, "--platform", WINDOWS, "--python", "3.12")
    assert matrix(*both).code == 2
    assert names(matrix(*both, "--keep-going")) == ["linux-demo-1.0-cp312", "win-demo-1.0-cp312"]
    assert matrix(*both, "--keep-going", "--jax", "2.0", "--json").json["error"]["code"] == 2


def test_nightlies_that_cannot_be_reached_do_not_hold_back_the_release(matrix):
    both = ("--platform", PLATFORM, "--python", "3.11", "--jax", "nightly latest")
    assert matrix(*both).code == 4
    planned = names(matrix(*both, "--keep-going"))
    assert planned == ["linux-demo-nightly-cp311", "linux-demo-1.0-cp311"]
    assert matrix(*both[:4], "--jax", "nightly", "--keep-going").code == 4


def test_a_platform_that_never_has_a_nightly_still_gets_its_release(jaxbuild):
    wanted = ("--platform", "win-cuda12", "--python", "3.11", "--jax", "nightly latest")
    result = jaxbuild("matrix", *wanted, "--keep-going")
    assert names(result) == ["win-cuda12-0.4.13-cp311"]
    assert "Left out" in result.err


def test_with_no_platform_it_takes_those_that_have_a_set(matrix):
    assert names(matrix("--python", "3.12", "--jax", "1.0")) == ["linux-demo-1.0-cp312"]


def test_runners_can_be_replaced(matrix, demo):
    def runner(*arguments):
        result = matrix("--platform", PLATFORM, "--python", "3.11", *arguments)
        return result.json["include"][0]["runner"] if result.code == 0 else result.err

    assert runner("--runner", f"{WINDOWS}=other {PLATFORM}=large") == "large"
    assert runner("--runner", f"{PLATFORM}=self-hosted,gpu") == ["self-hosted", "gpu"]
    assert "a platform's runner" in runner("--runner", "large")
    demo.recipe()
    assert f"--runner {PLATFORM}=LABEL" in runner()


def test_a_published_set_is_skipped_until_its_patches_change(matrix, demo, jaxbuild):
    demo.build("--python", "3.11")
    assert jaxbuild("index", "add", "site", "out").code == 0
    arguments = ("--platform", PLATFORM, "--python", "3.11 3.12", "--skip-published", "site")
    assert names(matrix(*arguments)) == ["linux-demo-1.0-cp312"]
    demo.patch()
    assert len(names(matrix(*arguments))) == 2
    demo.build("--python", "3.11", "--revision", "77")
    jaxbuild("index", "add", "site", "out")
    assert len(names(matrix(*arguments, "--revision", "77"))) == 1
    assert matrix("--skip-published", "no such folder").code == 2


def test_win_cuda12_compiles_on_a_windows_runner_as_the_manual_shows(jaxbuild):
    arguments = "matrix --platform win-cuda12 --python 3.11"
    result = jaxbuild(*arguments.split())
    assert f"$ jaxbuild {arguments}\n{result.out}" in (ROOT / "docs/workflows.md").read_text(
        "utf-8"
    )
    (job,) = result.json["include"]
    assert (job["runner"], job["compiles"]) == ("windows-2022", True)


@pytest.mark.parametrize(
    ("system", "platforms"),
    [
        ("linux", ["linux-cuda12", "linux-aarch64-cpu"]),
        ("macos", ["mac-arm64-cpu", "mac-x86_64-cpu"]),
        ("windows", ["win-cuda12"]),
    ],
)
def test_the_identifiers_are_cibuildwheels(tmp_path, system, platforms):
    (tmp_path / "pyproject.toml").touch()
    options = ["--platform", system, "--archs", "all", "--print-build-identifiers"]
    command = [sys.executable, "-m", "cibuildwheel", *options]
    known = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    for platform in map(Platform.parse, platforms):
        for python in map(Python.parse, ("3.12", "3.14t")):
            assert platform.identifier(python) in known
