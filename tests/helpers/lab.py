"""A stand-in project, `gadget`, with a recipe and a probe of the user's own."""

import pytest

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.support.host import Host
from tests.helpers.demo import write
from tests.helpers.wheels import make_wheel

REPORTING = """\
import json, os, sys
ORDER = json.loads(os.environ["JAXBUILD_PROBE"])
def report(name, status="passed", **more):
    print("jaxbuild-check", json.dumps({"name": name, "status": status, **more}))
"""
KERNELS = 'reports = ["solve", "random", "tridiagonal"]\n'
ALL_PASS = "for name in ORDER['reports']: report(name)"


class Lab:
    platform = Platform.cpu_of(Host.current()).name.replace("-cpu", "-gadget")

    def __init__(self, folder, jaxbuild):
        self.folder = folder
        self.recipes = folder / "my recipés"
        self.patches = folder / "my patches"
        self.patches.mkdir()
        self.jaxbuild = jaxbuild
        self.recipe()

    def recipe(self, probe=ALL_PASS, more=KERNELS, checks="", platform=None):
        """`more` goes under the probe's table, and `checks` under [checks]."""
        write(self.recipes / "own probe.py", REPORTING + probe + "\n")
        write(
            self.recipes / "gadget.toml",
            f'schema = 1\nplatform = "{platform or self.platform}"\nproject = "gadget"\n'
            f'releases = "*"\nextra = "vendor"\n[wheels.gadget]\n[checks]\n{checks}\n'
            f'[checks.probes.own]\nscript = "own probe.py"\n{more}',
        )

    def wheel(self, files=None, name="gadget", version="1.0", folder=None, **options):
        folder = folder or self.folder / "some wheels"
        folder.mkdir(exist_ok=True)
        files = {f"{name}/__init__.py": "answer = 41\n", **(files or {})}
        return make_wheel(folder, name, version, files, **options)

    def patch(self, reproducer=None, more=""):
        """A patch that makes the answer 42."""
        folder = self.patches / "answer"
        diff = "--- a/gadget/__init__.py\n+++ b/gadget/__init__.py\n@@ -1 +1 @@\n"
        write(folder / "fix.diff", diff + "-answer = 41\n+answer = 42\n")
        usual = "if sys.argv[1] == 'fault' and gadget.answer != 42: sys.exit('FAULT: not 42')"
        write(folder / "reproduce.py", f"import sys, gadget\n{reproducer or usual}\n")
        write(
            folder / "patch.toml",
            'schema = 1\nsummary = "42"\n[[edits]]\nkind = "diff"\ntarget = "gadget"\n'
            'versions = "*"\nfile = "fix.diff"\n'
            f'[reproducer]\nscript = "reproduce.py"\nsignature = "FAULT: not 42"\n{more}',
        )

    def run(self, command, *arguments):
        own = ("--recipes", self.recipes, "--patches", self.patches)
        result = self.jaxbuild(command, *arguments, *own, "--json")
        result.checks = {check["name"]: check for check in result.json.get("checks", ())}
        return result

    def smoke(self, *arguments):
        return self.run("smoke", *(arguments or [self.wheel()]))

    def build(self, *more, platform=None):
        """Build the set into `out`."""
        links = ("--find-links", self.wheel().parent, "--index-url", self.patches)
        where = ("--platform", platform or self.platform, "--out", self.folder / "out")
        return self.run("wheel", *where, *links, *more)


@pytest.fixture
def lab(tmp_path, jaxbuild):
    return Lab(tmp_path, jaxbuild)
