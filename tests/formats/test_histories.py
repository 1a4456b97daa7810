"""Random histories of one set. Wheels at fault are never offered, and good ones never yanked.

The probe and the user's script fail in the way that a file tells them, so the bytes stay the same.
The model is one bit: whether the last run that could judge the wheels found them at fault.
"""

import random
import shutil
import subprocess
import sys

import pytest

from tests.helpers.demo import write
from tests.helpers.lab import ALL_PASS, Lab
from tests.workflows.index.sets import dead_links, records_of
from tests.workflows.index.test_interruptions import KILLED_AT

pytestmark = pytest.mark.slow

PROBE = """
trouble = open({path!r}).read()
if trouble == "machine":
    raise OSError(28, "No space left on device")
assert trouble != "wheels"
"""
SCRIPT = "assert open({path!r}).read() != 'test'"
TROUBLES = ["none", "none", "wheels", "machine", "test"]
EXIT_CODES = {"none": 0, "wheels": 1, "test": 1, "machine": 3}


class History:
    def __init__(self, lab, seed):
        self.lab, self.random = lab, random.Random(seed)
        self.trouble = lab.folder / ".trouble"
        lab.recipe(PROBE.format(path=str(self.trouble)) + ALL_PASS)
        lab.patch()
        write(lab.folder / "checks/model.py", SCRIPT.format(path=str(self.trouble)))
        self.at_fault = False
        self.steps = []

    def step(self):
        actions = [self.build, self.build_blind, self.smoke, self.kill, self.copy]
        action = self.random.choice([*actions, self.publish, self.publish])
        trouble, folder = self.random.choice(TROUBLES), self.random.choice(["one", "two"])
        self.trouble.write_text(trouble)
        self.steps.append((action.__name__, trouble, folder))
        action(trouble, folder)
        assert not dead_links(self.lab.folder / "site"), self.steps

    def wheel(self, folder, *more):
        lab = self.lab
        own = ("--recipes", lab.recipes, "--patches", lab.patches, "--platform", lab.platform)
        links = ("--find-links", lab.wheel().parent, "--index-url", lab.patches)
        return ("wheel", "--out", folder, *own, *links, *more)

    def has_set(self, folder):
        return (self.lab.folder / folder / "report.json").exists()

    def judged(self, result, trouble):
        if trouble != "machine":
            self.at_fault = trouble == "wheels"
        if not (self.at_fault and trouble == "machine"):
            assert result.code == EXIT_CODES[trouble], (self.steps, result.out, result.err)
        assert result.code or not self.at_fault, self.steps

    def build(self, trouble, folder):
        self.judged(self.lab.jaxbuild(*self.wheel(folder, "--check", "checks/model.py")), trouble)

    def build_blind(self, _, folder):
        result = self.lab.jaxbuild(*self.wheel(folder, "--no-smoke"))
        assert result.code == int(self.at_fault), (self.steps, result.err)

    def smoke(self, trouble, folder):
        if self.has_set(folder):
            self.judged(self.lab.jaxbuild("smoke", folder, "--check", "checks/model.py"), trouble)

    def kill(self, _, folder):
        """A build that runs no check, so that it cannot change what is known of the wheels."""
        arguments = map(str, self.wheel(folder, "--no-smoke"))
        change = str(self.random.randint(1, 40))
        subprocess.run([sys.executable, "-c", KILLED_AT, change, *arguments], capture_output=True)

    def copy(self, _, folder):
        other = self.lab.folder / {"one": "two", "two": "one"}[folder]
        if self.has_set(folder):
            shutil.rmtree(other, ignore_errors=True)
            shutil.copytree(folder, other)

    def records(self):
        records = records_of(self.lab.folder / "site").values()
        return [record for record in records if record["status"] == "passed"]

    def is_offered(self):
        return any(not record["yanked"] for record in self.records())

    def publish(self, _, folder):
        if not any((self.lab.folder / folder).glob("*report.json")):
            return
        was_offered = self.is_offered()
        result = self.lab.jaxbuild("index", "add", "site", folder)
        assert result.code in (0, 1), (self.steps, result.err)
        if self.at_fault:
            assert not self.is_offered(), self.steps
        elif was_offered:
            assert self.is_offered(), self.steps

    def recover(self):
        """Whatever has happened, one good build gets the wheels offered."""
        self.trouble.write_text("none")
        self.build("none", "one")
        self.publish("none", "one")
        assert self.is_offered(), self.steps


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.optin) for seed in range(3, 40))]
)
def test_wheels_at_fault_are_never_offered_and_good_ones_never_yanked(tmp_path, jaxbuild, seed):
    history = History(Lab(tmp_path, jaxbuild), seed)
    history.recover()
    for _ in range(20):
        history.step()
    history.recover()
