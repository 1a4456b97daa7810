"""Reproducers really run here, in environments that hold the stand-in project."""

import sys

import pytest

from jaxbuild.workflows.patch.checker import PatchTrial
from jaxbuild.workflows.patch.quick_check import PatchStatus, PatchVerdict
from tests.helpers.demo import DIFF, SOURCE
from tests.tools.patching.support import write_patch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the demo's platform is Linux"),
]

FIXED_OTHERWISE = SOURCE + "\n\ndef answer():\n    return 6 * 7\n"


def test_a_right_patch_is_proven_and_the_proof_is_kept(bench, tmp_path, reproducer):
    bench.release("1.0")
    bench.release("1.1", source=FIXED_OTHERWISE)
    runs = tmp_path / "runs"
    counting = reproducer.replace(
        "import demo", f"import demo\nopen({str(runs)!r}, 'a').write('x')"
    )
    bench.patch("<1.1", script=counting)
    for _ in range(2):
        assert bench.check("--prove") == (0, {"1.0": "proven", "1.1": "obsolete"})
        assert runs.read_text() == "x" * 6
    assert not list(bench.demo.cache.rglob("pyvenv.cfg"))
    bench.patch("<1.1", DIFF.replace("42", "43"), script=counting)
    assert bench.check("--prove", "--jax", "1.0") == (1, {"1.0": "ineffective"})


def test_a_patch_that_upstream_has_outdone_is_obsolete_though_it_applies(bench):
    bench.release("1.0", source=FIXED_OTHERWISE)
    bench.patch()
    assert bench.check() == (0, {"1.0": "applies"})
    assert bench.check("--prove") == (1, {"1.0": "obsolete"})


def test_a_range_that_is_too_narrow_shows_where_the_patch_is_needed(bench):
    bench.release("1.0", "1.1")
    bench.patch("<1.1")
    assert bench.check("--prove", "--jax", "1.1") == (1, {"1.1": "needed"})


def test_the_set_without_the_patch_has_all_the_others(bench):
    bench.release("1.0")
    bench.patch(name="a-first")
    bench.patch(diff=DIFF.replace("42", "6 * 7").replace("41", "42"))
    assert bench.check("--prove") == (1, {"1.0": "obsolete"})


@pytest.mark.parametrize(
    ("script", "code", "detail"),
    [
        ("import sys; sys.exit('FAULT: always')", 1, "control failed"),
        ("import sys; assert sys.argv[1] == 'control'", 1, "without the bug's signature"),
        ("import sys; print('needs a GPU'); sys.exit(77)", 0, "needs a GPU"),
    ],
)
def test_a_reproducer_that_does_not_show_the_fault_proves_nothing(bench, script, code, detail):
    bench.release("1.0")
    bench.patch(script=script)
    assert bench.check("--prove") == (code, {"1.0": "applies"})
    assert detail in bench.results[0]["detail"]


def test_a_release_with_no_set_stops_at_applies(bench):
    bench.demo.publish("1.0")
    bench.patch()
    assert bench.check("--prove") == (0, {"1.0": "applies"})
    assert "engine 1.0 is not on the index" in bench.results[0]["detail"]


def test_a_required_patch_is_proven_without_the_patches_that_require_it(bench):
    bench.release("1.0")
    bench.patch()
    edit = {"kind": "add", "target": "demo", "files": {"demo/top.py": "top.py"}}
    requires = [{"patch": "answer", "target": "demo", "versions": "*"}]
    write_patch(bench.patches / "top", [edit], {"top.py": "x = 1\n"}, requires=requires)
    assert bench.check("--prove") == (0, {"1.0": "proven"})
    assert bench.check(name="top") == (0, {"1.0": "applies"})
    bench.patch(">1.0")
    assert bench.check(name="top") == (1, {"1.0": "conflict"})
    assert "requires answer" in bench.results[0]["detail"]


def test_a_patch_that_adds_invalid_python_is_a_conflict(bench):
    bench.release("1.0")
    bench.patch(diff="--- /dev/null\n+++ b/demo/new.py\n@@ -0,0 +1 @@\n+return\n")
    assert bench.check("--prove") == (1, {"1.0": "conflict"})
    assert bench.results[0]["detail"].startswith("demo/new.py: the result is not Python")


def test_a_broken_reproducer_of_a_wheel_that_must_first_be_made_gets_a_remedy(bench, monkeypatch):
    """The verdict is that of a wheel from conda-forge, on which only a proof can try a patch."""
    status = PatchStatus(PatchVerdict.UNAVAILABLE, "it crashed", broken_reproducer=True)
    monkeypatch.setattr(PatchTrial, "_prove", lambda _: status)
    bench.release("1.0")
    bench.patch()
    result = bench.run("check", "answer", "--prove")
    assert (result.code, "Fix the reproducer" in result.out) == (1, True)
