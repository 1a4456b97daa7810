"""Every failure says whose it is, and only one of the wheels is held against them."""

import os
import shlex
import shutil

import pytest

from tests.helpers.demo import write
from tests.helpers.lab import ALL_PASS, KERNELS, Lab
from tests.workflows.index.sets import records_of
from tests.workflows.test_smoke import stored

pytestmark = pytest.mark.slow

FULL_DISK = """
report("random", "failed", detail="it could not start either")
raise OSError(28, "No space left on device")
"""


@pytest.fixture
def lab(tmp_path, jaxbuild):
    return Lab(tmp_path, jaxbuild)


def is_on_offer(lab):
    records = records_of(lab.folder / "site").values()
    return any(record["status"] == "passed" and not record["yanked"] for record in records)


def blames(result):
    return {check["blame"] for check in result.checks.values() if check["status"] == "failed"}


def printed_command(text):
    (line,) = [line for line in text.splitlines() if line.startswith("    jaxbuild ")]
    return shlex.split(line)[1:]


def test_a_fault_of_the_machine_exits_3_and_changes_nothing(lab, jaxbuild):
    lab.build()
    jaxbuild("index", "add", "site", "out")
    lab.recipe(FULL_DISK)
    for result in (lab.smoke("out"), lab.build()):
        assert (result.code, blames(result)) == (3, {"machine"})
    assert (stored(lab)["status"], stored(lab)["evidence"]) == ("passed", "hardware")
    assert (jaxbuild("index", "add", "site", "out").code, is_on_offer(lab)) == (0, True)
    assert lab.build("--no-smoke").code == 0


def test_a_package_that_cannot_be_installed_takes_nothing_off_an_index(lab, jaxbuild):
    lab.patch()
    lab.wheel(name="addon", requires=["gadget>=5"])
    lab.build()
    jaxbuild("index", "add", "site", "out")
    links = ("--find-links", lab.wheel().parent, "--index-url", lab.patches)
    for result in (lab.smoke("out", "--with", "addon", *links), lab.build("--with", "addon")):
        assert (result.code, blames(result)) == (1, {"test"})
    assert (jaxbuild("index", "add", "site", "out").code, is_on_offer(lab)) == (0, True)
    assert lab.smoke("out").code == 0


@pytest.mark.parametrize("requirement", ["absent", "helper>=2"])
def test_an_index_that_lacks_a_dependency_is_the_machines_fault(lab, server, requirement):
    lab.wheel(name="helper", folder=server.files)
    result = lab.smoke(lab.wheel(requires=[requirement]), "--index-url", server.index)
    assert (result.code, blames(result)) == (3, {"machine"})


@pytest.mark.skipif(os.name == "nt", reason="it splits a POSIX command line")
@pytest.mark.parametrize("asked_by", ["smoke", "wheel", "index"])
def test_the_printed_command_clears_a_recorded_failure(lab, jaxbuild, asked_by):
    lab.patch()
    script = write(lab.folder / "my checks/model.py", "import gadget; assert gadget.answer == 41")
    if asked_by != "wheel":
        lab.build()
    assert blames(lab.build("--check", script)) == {"wheels"}

    def ask():
        if asked_by == "index":
            return jaxbuild("index", "add", "site", "out")
        return lab.build() if asked_by == "wheel" else lab.smoke("out")

    held = ask()
    text = held.err if asked_by == "index" else held.checks["check:model"]["remedy"]
    assert held.code == 1
    write(script, "import gadget; assert gadget.answer == 42")
    assert jaxbuild(*printed_command(text)).code == 0
    assert ask().code == 0


def test_an_old_copy_of_a_failure_that_was_cleared_yanks_nothing(lab, jaxbuild):
    lab.recipe("sys.exit(1)")
    lab.build()
    shutil.copytree("out", "old")
    lab.recipe()
    lab.build()
    assert jaxbuild("index", "add", "site", "out").code == 0
    assert (jaxbuild("index", "add", "site", "old").code, is_on_offer(lab)) == (0, True)


def test_a_recipe_names_the_checks_that_decide_its_evidence(lab, jaxbuild):
    lab.recipe(ALL_PASS, 'reports = ["flatten"]\n', checks='deciding = ["flatten"]')
    assert lab.build("--require", "hardware").json["evidence"] == "hardware"
    assert jaxbuild("smoke", "out", "--require", "hardware").code == 0
    assert jaxbuild("index", "add", "site", "out", "--require", "hardware").code == 0
    lab.recipe(ALL_PASS, KERNELS, checks='deciding = ["solv"]')
    refused = lab.build()
    assert (refused.code, "Did you mean 'solve'" in refused.err) == (2, True)
