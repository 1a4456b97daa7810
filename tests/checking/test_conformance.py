"""The conformance check on upstream's real wheels, with bugs that a patch plants in them."""

import difflib
import sysconfig
import zipfile
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.report import KERNELS
from jaxbuild.support.errors import Unreachable
from tests.helpers.demo import write

pytestmark = [
    pytest.mark.registry,
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="from Linux x86-64"),
]
RELEASE = "0.7.2"
LAX = "jax/_src/lax/lax.py"
BUGS = {
    "chlo.sinh)": "chlo.cosh)",
    "hlo.popcnt)": "hlo.count_leading_zeros)",
    "ad.defjvp(atan_p, lambda g, x: div(g,": "ad.defjvp(atan_p, lambda g, x: div(g * 1.001,",
}
FEW = '[checks.conformance]\noperations = ["sinh", "population_count", "atan", "cosh"]\n'


@pytest.fixture
def build(jaxbuild, fetcher, tmp_path):
    """Builds linux-cpu with the planted bugs, and with additions to its recipe and to the patch."""
    wheel = next(a for a in fetcher.indexes.files("jax") if a.file.startswith(f"jax-{RELEASE}-"))
    with zipfile.ZipFile(fetcher.fetch(wheel)) as archive:
        before = after = archive.read(LAX).decode()
    for right, wrong in BUGS.items():
        assert after.count(right) == 1
        after = after.replace(right, wrong)
    lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    folder = tmp_path / "patches" / "planted"
    folder.mkdir(parents=True)
    diff = "".join(difflib.unified_diff(*lines, f"a/{LAX}", f"b/{LAX}"))
    (folder / "bugs.diff").write_text(diff, encoding="utf-8")

    def run(recipe, patch=""):
        edit = '[[edits]]\nkind = "diff"\ntarget = "jax"\nversions = "*"\nfile = "bugs.diff"'
        write(folder / "patch.toml", f'schema = 1\nsummary = "Three bugs"\n{patch}\n{edit}')
        write(tmp_path / "recipes" / "cpu.toml", f'schema = 1\ninclude = ["linux-cpu"]\n{recipe}')
        own = ("--recipes", tmp_path / "recipes", "--patches", folder.parent)
        result = jaxbuild("wheel", "--jax", RELEASE, "--conformance", "quick", "--json", *own)
        assert result.code in (0, 1), result.err
        return result, {check["name"]: check for check in result.json["checks"]}

    return run


@pytest.mark.parametrize(
    "recipe",
    [pytest.param(FEW, id="four-operations"), pytest.param("", id="all", marks=pytest.mark.optin)],
)
def test_quick_finds_three_bugs_that_the_kernels_miss(build, recipe):
    result, checks = build(recipe)
    assert result.code == 1
    assert [name for name, check in checks.items() if check["status"] == "failed"] == [
        "conformance",
        "numerics",
    ]
    assert {checks[name]["status"] for name in (*KERNELS, "cholesky", "gp-gradient")} == {"passed"}
    operations = checks["conformance"]["conformance"]["operations"]
    broken = {name: found["aspects"] for name, found in operations.items() if found["failures"]}
    assert broken.pop("sinh")["value"] == "failed"
    assert broken.pop("population_count") == {"value": "failed"}
    assert broken.pop("atan") == {"value": "passed", "derivative": "failed", "transpose": "failed"}
    # The derivative of cosh is sinh.
    assert broken == {"cosh": {"value": "passed", "derivative": "failed", "transpose": "failed"}}


def test_declared_changes_and_known_issues_pass_and_are_reported(build):
    issue = """
[checks.known_issues.wrong-count]
summary = "population_count gives wrong values."
failures = ["population_count", "atan/*/value"]
signature = "elements differ"
"""
    result, checks = build(FEW + issue, 'changes_results = ["sinh", "cosh", "atan"]')
    assert result.code == 0, (checks["conformance"]["detail"], checks["numerics"]["detail"])
    assert checks["numerics"]["numerics"]["excused"].keys() == {
        "patch planted",
        "known issue wrong-count",
    }
    summary = checks["conformance"]["conformance"]
    assert summary["operations"]["atan"]["patches"] == ["planted"]
    assert summary["operations"]["population_count"]["known_issues"] == ["wrong-count"]
    assert summary["no_longer_failing"] == {"wrong-count": ["atan/*/value"]}
    assert "wrong-count" in [issue["name"] for issue in result.json["known_issues"]]


def test_wheels_that_have_lost_an_operations_cases_fail(build, tmp_path):
    name = "jax/_src/internal_test_util/test_harnesses.py"
    line = "all_harnesses: list[Harness] = []"
    lossy = "all_harnesses = type('L', (list,), {'append': lambda *_: None})()"
    diff = f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-{line}\n+{lossy}\n"
    write(tmp_path / "patches" / "planted" / "bugs.diff", diff)
    result, checks = build(FEW)
    assert result.code == 1
    assert "no case of this operation" in checks["conformance"]["detail"]


def test_a_library_that_chooses_other_signs_for_its_factors_passes(jaxbuild, monkeypatch):
    monkeypatch.setenv("PROBES", str(PROBES))
    script = Path(__file__).with_name("other_factors.py")
    result = jaxbuild("wheel", "--jax", RELEASE, "--check", script, "--json")
    (check,) = (check for check in result.json["checks"] if check["name"] == "check:other_factors")
    assert check["status"] == "passed", check["detail"]


def test_cases_that_were_asked_for_are_not_left_out_after_a_failed_download(jaxbuild, monkeypatch):
    def unreachable(*_):
        raise Unreachable("The index does not answer.", "Try again.")

    monkeypatch.setattr("jaxbuild.workflows.stock_values.make_set", unreachable)
    assert jaxbuild("wheel", "--jax", RELEASE, "--conformance", "quick").code == 4
