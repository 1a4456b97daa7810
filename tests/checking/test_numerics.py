"""The check `numerics`: how made-up results are graded, and what it finds in real wheels."""

import difflib
import json
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version
from pydantic import TypeAdapter

from jaxbuild.checking.numerics import NumericsCases
from jaxbuild.checking.runners import Capabilities
from jaxbuild.checking.testbeds import Testbed
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.report import Check, Evidence
from jaxbuild.formats.wheel_set import Tests, WheelSet
from jaxbuild.support.host import Python
from jaxbuild.target.driver import JobResult, Outcome
from tests.helpers.demo import write

RANK = "jnp.linalg.matrix_rank(10 * a, rtol=0.5)"
CATALOG = load_catalog()


def bed_of(
    platform="linux-cpu", release="0.6.2", patches=(), level="quick", catalog=CATALOG, **machine
):
    recipe = catalog.recipe_for(catalog.platform(platform), Version(release))
    carried = [catalog.patch(name) for name in patches]
    tests = Tests(conformance=level)
    wheel_set = WheelSet(recipe, Version(release), Python(3, 11), (), carried, tests=tests)
    return Testbed(wheel_set, Capabilities("linux-x86_64", Evidence.HARDWARE, **machine))


def grade(bed, failed=None, total=None, code=0, missing=None):
    """One case passes, one is skipped, and `failed` has the details of the others."""
    cases = [("jnp.sin(x)", "passed", ""), ("jnp.new(x)", "not-run", "lacking")]
    cases += [(name, "failed", detail) for name, detail in (failed or {}).items()]
    lines = [{"total": total or len(cases), "target": "on a stand-in"}]
    for name, status, detail in cases:
        function = name.partition("(")[0]
        lines.append({"name": name, "function": function, "status": status, "detail": detail})
    lines[2]["missing"] = missing
    result = JobResult(code, "", list(map(json.dumps, lines)))
    stored = TypeAdapter(NumericsCases)  # As in a kit's results.
    part = stored.validate_json(stored.dump_json(NumericsCases.find(bed.wheel_set)))
    (check,) = part.grade(bed, Outcome({"numerics": result}))
    assert Check.model_validate(check.as_json()) == check
    return check


def test_a_difference_fails_the_wheels_and_is_named():
    assert grade(bed_of()).status == "passed"
    check = grade(bed_of(), {"jnp.tanh(x)": "gives 2, not 1"})
    assert (check.status, check.blame) == ("failed", "wheels")
    assert check.numerics.cases == {"passed": 1, "skipped": 1, "failed": 1}
    assert "jnp.tanh(x): gives 2, not 1" in check.detail


def test_a_missing_function_fails_the_wheels_only_if_upstreams_release_has_it():
    assert grade(bed_of(release="0.4.30"), missing="jax.numpy.matvec").status == "passed"
    assert grade(bed_of(release="0.6.2"), missing="jax.numpy.matvec").status == "failed"


def test_a_bug_excuses_only_its_own_cases_and_only_while_it_is_open():
    check = grade(bed_of(), {RANK: "gives 4, not 3"})
    assert check.status == "passed"
    assert check.numerics.excused == {"open bug matrix-rank-rtol": [RANK]}
    assert "matrix-rank-rtol" in check.detail
    assert grade(bed_of(), {"jnp.linalg.matrix_rank(tall)": "gives 4, not 3"}).status == "failed"
    fixed = bed_of(patches=["matrix-rank-rtol"])
    assert grade(fixed, {RANK: "gives 4, not 3"}).status == "failed"


def test_a_convention_does_not_excuse_an_error():
    assert grade(bed_of(), {"jnp.cumsum(i8)": "gives -125, not 131"}).status == "passed"
    assert grade(bed_of(), {"jnp.cumsum(i8)": "TypeError: no"}).status == "failed"


def test_a_known_issue_excuses_nothing_once_its_bug_is_fixed(tmp_path):
    issue = 'summary = "Wrong."\nbug = "matrix-rank-rtol"\nfailures = ["tanh"]'
    recipe = f'schema = 1\ninclude = ["linux-cpu"]\n[checks.known_issues.mine]\n{issue}'
    catalog = load_catalog([write(tmp_path / "recipes/cpu.toml", recipe).parent])
    for patches, status in (([], "passed"), (["matrix-rank-rtol"], "failed")):
        bed = bed_of(patches=patches, catalog=catalog)
        assert grade(bed, {"jnp.tanh(x)": "gives 2, not 1"}).status == status


@pytest.mark.parametrize("ending", [{"total": 3}, {"code": -11}])
def test_a_run_that_stops_early_fails(ending):
    assert grade(bed_of(), **ending).status == "failed"


def test_only_a_full_run_is_as_strong_as_a_full_run():
    assert grade(bed_of(level="full")).rank > grade(bed_of()).rank


@pytest.mark.parametrize(
    ("platform", "has_device", "backend", "evidence"),
    [
        ("linux-cpu", False, "cpu", "hardware"),
        ("linux-cuda12", True, "cuda", "hardware"),
        ("linux-cuda12", False, "cpu", "lowered"),
        ("linux-iree", False, "cpu", "lowered"),
    ],
)
def test_it_runs_on_the_device_or_else_on_the_cpu(platform, has_device, backend, evidence):
    bed = bed_of(platform, has_device=has_device)
    (job,) = NumericsCases.find(bed.wheel_set).jobs(bed)
    assert json.loads(job.env["JAXBUILD_PROBE"])["backend"] == backend
    assert grade(bed).evidence == evidence


def test_an_early_release_is_not_run():
    bed = bed_of(release="0.4.29")
    assert NumericsCases.find(bed.wheel_set).jobs(bed) == []
    assert grade(bed).status == "not-run"


def on_real_wheels(test):
    elsewhere = sysconfig.get_platform() != "linux-x86_64"
    marks = [pytest.mark.skipif(elsewhere, reason="from Linux x86-64"), pytest.mark.registry]
    for mark in (*marks, pytest.mark.optin):
        test = mark(test)
    return test


def build(jaxbuild, release, functions, *options):
    """With the cases that `quick` has for these functions."""
    table = f"[checks.conformance]\noperations = {json.dumps(functions)}"
    write(Path("recipes/cpu.toml"), f'schema = 1\ninclude = ["linux-cpu"]\n{table}')
    usual = ("--jax", release, "--conformance", "quick", "--recipes", "recipes", "--json")
    result = jaxbuild("wheel", *usual, *options)
    assert result.code in (0, 1), result.err
    return result.code, {check["name"]: check for check in result.json["checks"]}


def write_patch(name, diff, more=""):
    edit = '[[edits]]\nkind = "diff"\ntarget = "jax"\nversions = "*"\nfile = "a.diff"'
    write(Path("patches", name, "patch.toml"), f'schema = 1\nsummary = "Planted"\n{more}\n{edit}')
    Path("patches", name, "a.diff").write_text(diff, encoding="utf-8")


PLANTED = {
    "tanh": ("lax/lax.py", "return tanh_p.bind(x)", "return tanh_p.bind(x) * 2"),
    "std": (
        "numpy/reductions.py",
        "normalizer = lax.sub(normalizer,",
        "normalizer = lax.add(normalizer,",
    ),
    "rfft": ("numpy/fft.py", 'if norm == "ortho":', 'if norm == "ortho":\n    return jnp.array(1)'),
    "leaky_relu": ("nn/functions.py", "negative_slope * x_arr", "0.01 * x_arr"),
    "ppf": ("scipy/stats/norm.py", "* scale + loc", "* scale - loc"),
    "log1p": ("lax/lax.py", "log1p_p, lambda g, x: div(g,", "log1p_p, lambda g, x: mul(g,"),
}


@on_real_wheels
def test_quick_finds_six_bugs_in_public_functions(jaxbuild, fetcher):
    wheel = next(a for a in fetcher.indexes.files("jax") if a.file.startswith("jax-0.4.30-"))
    for name, (file, right, wrong) in PLANTED.items():
        path = f"jax/_src/{file}"
        with zipfile.ZipFile(fetcher.fetch(wheel)) as archive:
            text = archive.read(path).decode()
        assert text.count(right) == 1
        sides = (side.splitlines(keepends=True) for side in (text, text.replace(right, wrong)))
        diff = "".join(difflib.unified_diff(*sides, f"a/{path}", f"b/{path}", n=1))
        write_patch(f"bad-{name}".replace("_", "-"), diff)
    code, checks = build(jaxbuild, "0.4.30", [*PLANTED, "cos"], "--patches", "patches")
    assert code == 1
    assert checks["conformance"]["conformance"]["operations"]["tanh"]["failures"]
    failures = checks["numerics"]["numerics"]["failures"]
    assert {text.partition("(")[0].rpartition(".")[2] for text in failures} == set(PLANTED)


@on_real_wheels
def test_quick_finds_the_compilers_bug_unless_it_is_open(jaxbuild):
    skip = ("--skip-patch", "cpu-reduce-fusion")
    code, checks = build(jaxbuild, "0.10.2", ["sum"], *skip)
    assert code == 0, checks["numerics"]["detail"]
    assert "open bug cpu-reduce-fusion" in checks["numerics"]["detail"]

    line = "from __future__ import annotations"
    path = "jax/_src/compiler.py"
    diff = f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{line}\n+{line}  # No fix.\n"
    write_patch("no-fix", diff, 'fixes = ["cpu-reduce-fusion"]')
    code, checks = build(jaxbuild, "0.10.2", ["sum"], *skip, "--patches", "patches")
    assert (code, checks["numerics"]["status"]) == (1, "failed")


@on_real_wheels
def test_a_stand_in_for_a_gpu_raises_no_false_alarm(jaxbuild, monkeypatch, tmp_path):
    monkeypatch.setenv("PROBES", str(PROBES))
    monkeypatch.setenv("RESULTS", str(tmp_path / "results.json"))
    script = Path(__file__).with_name("coarse_device.py")
    result = jaxbuild("wheel", "--jax", "0.4.38", "--check", script)
    assert result.code == 0, result.out
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["passed"] > 1000
    assert results["failed"].keys() == {"jnp.cumsum(i8)", "jnp.cumsum(u8)"}  # A convention.
