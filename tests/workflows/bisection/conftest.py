"""Releases of a stand-in project, `gadget`, with its `engine` and a dependency, `helper`."""

import pytest

from tests.helpers.demo import write
from tests.helpers.lab import Lab
from tests.helpers.wheels import make_wheel

ANSWER = "def answer():\n    return {}\n"
SCRIPT = "import gadget, sys\nsys.exit(gadget.answer() != 42)\n"


class History:
    def __init__(self, server, folder, jaxbuild):
        self.server, self.folder, self.jaxbuild = server, folder, jaxbuild
        self.recipes = folder / "recipes"
        write(
            self.recipes / "gadget.toml",
            f'schema = 1\nplatform = "{Lab.platform}"\nproject = "gadget"\nreleases = "*"\n'
            '[wheels.gadget]\n[wheels.engine]\nfollows = "gadget"\n',
        )
        self.publish("engine", "0.1")

    def publish(self, name, version, source="", day="2020-01-01", more=None, **options):
        files = {f"{name}/__init__.py": source, **(more or {})}
        wheel = make_wheel(self.server.files, name, version, files, **options)
        if day:
            self.server.attributes[wheel.name] = {"data-upload-time": f"{day}T12:00:00Z"}

    def release(self, version, source, requires=(), engine="==0.1", **options):
        source = source if isinstance(source, str) else ANSWER.format(source)
        self.publish("gadget", version, source, requires=[f"engine{engine}", *requires], **options)

    @property
    def options(self):
        where = ("--platform", Lab.platform, "--index-url", self.server.index)
        return *where, "--recipes", self.recipes

    def bisect(self, good, bad, *more, script=SCRIPT, as_json=True):
        write(self.folder / "my scrípt.py", script)
        ends = ("--good", good, "--bad", bad, *["--json"] * as_json)
        return self.jaxbuild("bisect", "my scrípt.py", *ends, *self.options, *more)


@pytest.fixture
def history(server, tmp_path, jaxbuild):
    return History(server, tmp_path, jaxbuild)
