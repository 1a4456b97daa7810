import shlex

import pytest
from packaging.version import Version

from jaxbuild.checking.grading import BugState
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.wheel_set import WheelFile, WheelSet
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host
from jaxbuild.workflows.patch import checker
from tests.helpers.commands import current_cache

pytestmark = pytest.mark.slow


def reproduce(lab, context, wheel):
    catalog, host = load_catalog([lab.recipes], [lab.patches]), Host.current()
    wheel_set = WheelSet(
        catalog.recipes[0], Version("1.0"), host.python, (WheelFile(wheel, sha256_of(wheel)),)
    )
    return checker.reproduce(catalog.patch("answer"), wheel_set, context)


@pytest.mark.parametrize(
    ("script", "verdict", "detail"),
    [
        (None, BugState.PRESENT, "FAULT: not 42"),
        ("pass", BugState.ABSENT, "not present"),
        ("sys.exit('FAULT: not 42')", BugState.BROKEN, "The control failed"),
        ("sys.exit(sys.argv[1] == 'control')", BugState.BROKEN, "The control failed"),
        (
            "assert sys.argv[1] == 'control', 'typo'",
            BugState.BROKEN,
            "without the bug's signature",
        ),
        ("print('needs a GPU'); sys.exit(77)", BugState.CANNOT_RUN, "needs a GPU"),
    ],
)
def test_a_fault_is_told_from_any_other_failure(lab, context, script, verdict, detail):
    lab.patch(script)
    outcome = reproduce(lab, context, lab.wheel())
    assert outcome.verdict is verdict
    assert detail in outcome.detail


def test_a_discarded_environment_leaves_no_unpacked_copy(lab, context):
    lab.patch()
    assert reproduce(lab, context, lab.wheel({"gadget/big.bin": "x"})).verdict is BugState.PRESENT
    assert not list(current_cache().root.rglob("big.bin"))


def test_a_build_runs_the_reproducers_of_its_patches(lab):
    lab.patch()
    assert lab.build().checks["patch:answer"]["status"] == "passed"
    lab.patch("sys.exit('FAULT: not 42' if sys.argv[1] == 'fault' else 0)")
    result = lab.build()
    assert (result.code, result.checks["patch:answer"]["status"]) == (1, "failed")


def test_stock_wheels_with_a_known_fault_get_commands_that_mend_it(lab):
    lab.patch()
    wheel = lab.wheel()
    result = lab.smoke(wheel)
    assert (result.code, result.json["patches"]) == (1, [])
    build, repack = (
        shlex.split(line.partition(": jaxbuild ")[2])
        for line in result.checks["patch:answer"]["remedy"].splitlines()[1:]
    )
    assert lab.jaxbuild(*build, "--find-links", wheel.parent, "--index-url", lab.patches).code == 0
    assert lab.jaxbuild(*repack, "--out", "mended").code == 0
    mended = lab.smoke(*(lab.folder / "mended").glob("*.whl"))
    assert (mended.code, mended.json["patches"]) == (0, ["answer"])


def test_stock_wheels_need_not_carry_a_patch_whose_fault_is_out_of_reach(lab):
    lab.patch()
    lab.recipe(more='[checks.rules.fine]\nunneeded_patches = ["answer"]')
    result = lab.smoke()
    assert result.code == 0
    assert "patch:answer" not in result.checks


def test_a_reproducer_gets_its_own_requirements(lab, server):
    lab.wheel(name="helper", folder=server.files)
    lab.patch("import helper", more='requires = ["helper"]')
    checks = lab.smoke(lab.wheel(), "--index-url", server.index).checks
    assert checks["patch:answer"]["status"] == "passed"
    assert "helper" not in checks["install"]["detail"]
