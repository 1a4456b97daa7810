import json
import subprocess
from functools import cache

import pytest

from jaxbuild.checking.audit.set_audit import audit_set
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import open_context
from tests.helpers.wheels import make_wheel


class Audit:
    def __init__(self, checks):
        self.checks = {check.name.removeprefix("audit-"): check for check in checks}
        self.failed = {name: c.detail for name, c in self.checks.items() if c.status == "failed"}

    def fault(self, name):
        """The detail of this check, which must be the only one that failed."""
        assert list(self.failed) == [name], json.dumps(self.failed)
        assert self.checks[name].remedy
        return self.failed[name]

    def note(self, name):
        assert self.failed == {}
        return self.checks[name].detail


@pytest.fixture
def audit(_isolated):
    def run(*wheels, recipe=None, platform=None, **promises):
        """Further keywords are promises about every wheel."""
        if platform:
            data = {"schema": 1, "platform": platform, "releases": "*", "wheels": {"jax": {}}}
            data["promises"] = {"wheels": {"test": {"projects": ["*"], **promises}}}
            recipe = Recipe.model_validate(data)
        with open_context(Progress(), None, (), offline=False) as context:
            return Audit(audit_set(wheels, recipe=recipe, context=context))

    return run


@pytest.fixture
def pack(tmp_path):
    def run(files, tag="py3-none-linux_x86_64", name="demo", version="1.0", **options):
        return make_wheel(tmp_path, name, version, files, tag=tag, **options)

    return run


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory):
    """Real binaries. Each is kept by its name, so that a later one can link to it."""
    folder = tmp_path_factory.mktemp("compiled")

    @cache
    def run(name, source, *options):
        windows = name.endswith((".dll", ".pyd", ".exe"))
        command = ["x86_64-w64-mingw32-gcc" if windows else "gcc", "-s", "-o", name, "-xc", "-"]
        command += ["-xnone", "-L.", *(["-shared", "-fPIC"] if "." in name else []), *options]
        subprocess.run(command, input=source.encode(), cwd=folder, check=True)
        return (folder / name).read_bytes()

    return run


@pytest.fixture
def real(fetcher):
    """A wheel from the default index, by a part of its file name."""

    def fetch(project, version, part=""):
        files = [f for f in fetcher.indexes.files(project) if f.is_wheel and part in f.file]
        return fetcher.fetch(next(f for f in files if str(f.version) == version))

    return fetch
