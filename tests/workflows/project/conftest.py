import tomllib
from pathlib import Path

import pytest

from jaxbuild.support.files import sha256_of
from tests.helpers.demo import PLATFORM, SOURCE, write
from tests.helpers.wheels import make_wheel

TOP = 'schema = 1\nrecipes = "my recipes"\npatches = ["my patchés"]\n'
ONE = f'[[sets]]\nplatform = "{PLATFORM}"\n'


def wheels_in(folder):
    return {path.relative_to(folder): sha256_of(path) for path in Path(folder).glob("*/*.whl")}


class Team:
    """A project of the stand-in `demo`, which has a patch, and depends on `helper`."""

    def __init__(self, demo):
        self.demo, self.jaxbuild = demo, demo.jaxbuild
        self.release("1.0")
        demo.patch()
        self.write(ONE)

    def release(self, version):
        requires = ["helper", f"engine=={version}; extra == 'fast'"]
        files = {"demo/__init__.py": SOURCE}
        make_wheel(
            self.demo.server.files, "demo", version, files, requires=requires, extras=["fast"]
        )
        self.demo.engine(version)
        self.helper(version)

    def helper(self, version, text=""):
        return make_wheel(self.demo.server.files, "helper", version, {"helper.py": text})

    def write(self, sets, top="no-smoke = true\n"):
        write(Path("jaxbuild.toml"), TOP + top + sets)

    def lock(self, *more):
        result = self.jaxbuild("lock", *more)
        assert result.code == 0, result.err
        return tomllib.loads(Path("jaxbuild.lock").read_text("utf-8"))

    def build(self, *more):
        result = self.jaxbuild("build", "--json", *more)
        assert "sets" in result.json, result.err
        return result.json["sets"]

    def statuses(self, *more):
        return [found["status"] for found in self.build(*more)]


@pytest.fixture
def team(demo, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", demo.server.index)
    return Team(demo)
