import pytest

from tests.helpers.demo import DIFF, PLATFORM, SOURCE
from tests.helpers.wheels import make_wheel
from tests.tools.patching.support import write_patch

REPRODUCER = """
import sys
import demo

if sys.argv[1] == "fault" and demo.answer() != 42:
    sys.exit("FAULT: the answer is %d" % demo.answer())
"""


class Bench:
    """The stand-in project `demo`, with releases whose code a test chooses."""

    def __init__(self, demo):
        self.demo, self.server, self.patches = demo, demo.server, demo.patches

    def release(self, *versions, source=SOURCE, files=None, engine=None):
        for version in versions:
            members = {"demo/__init__.py": source} | (files or {})
            requires = [f"engine=={engine or version}; extra == 'fast'"]
            make_wheel(
                self.server.files, "demo", version, members, requires=requires, extras=["fast"]
            )
            self.demo.engine(engine or version)

    def patch(self, versions="*", diff=DIFF, name="answer", script=REPRODUCER, **edit):
        edits = [{"kind": "diff", "target": "demo", "versions": versions, "file": "x.diff"} | edit]
        reproducer = {"script": "reproduce.py", "signature": "FAULT: "}
        files = {"x.diff": diff, "reproduce.py": script}
        return write_patch(self.patches / name, edits, files, reproducer=reproducer)

    def run(self, *arguments):
        own = ("--recipes", self.demo.recipes, "--patches", self.patches)
        return self.demo.jaxbuild("patch", *arguments, "--index-url", self.server.index, *own)

    def check(self, *more, name="answer"):
        """The exit code, and each release's verdict."""
        result = self.run("check", name, "--json", *more)
        assert "results" in result.json, result.err
        self.results = result.json["results"]
        return result.code, {row["release"]: row["verdict"] for row in self.results}

    def new(self, *more, name="answer"):
        return self.run("new", name, "--platform", PLATFORM, *more)


@pytest.fixture
def bench(demo):
    return Bench(demo)


@pytest.fixture
def reproducer():
    return REPRODUCER
