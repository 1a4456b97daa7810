"""A dated index on loopback. `demo` and its `engine` stand in for jax and jaxlib."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from jaxbuild.support.host import Host
from jaxbuild.tools.venvs import venv_python
from tests.helpers import wheels
from tests.helpers.demo import PLATFORM, write
from tests.helpers.wheels import make_wheel

# A stand-in for setuptools, which also leaves its files where it runs.
BACKEND = """
import pathlib, tomllib
from tool_wheels import make_wheel

def build_wheel(folder, *_, **__):
    about = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["tool"]["standin"]
    if {strict} and about.get("old"):
        raise SystemExit("error: this is no longer allowed")
    pathlib.Path("debris.egg-info").mkdir(exist_ok=True)
    files = {{path.as_posix(): path.read_text() for path in pathlib.Path().glob("*/__init__.py")}}
    files |= about.get("generated", {{}})
    return make_wheel(folder, about["name"], "1.0", files, requires=about["requires"]).name
"""


def source_files(name, requires=(), code="", more=""):
    pyproject = (
        '[build-system]\nrequires = ["tool"]\nbuild-backend = "tool"\n'
        f'[tool.standin]\nname = "{name}"\nrequires = {list(requires)!r}\n{more}'
    )
    return {"pyproject.toml": pyproject, f"{name}/__init__.py": code}


class World:
    def __init__(self, demo, folder):
        self.demo, self.server, self.project = demo, demo.server, folder / "my projéct"
        self.out = folder / "an env"
        self.project.mkdir()
        for version, day in (("1.0", "2021-01-01"), ("2.0", "2022-01-01"), ("3.0", "2023-01-01")):
            self.dated(demo.publish(version), day)
            if version != "2.0":  # It has been deleted.
                self.dated(demo.engine(version), day)
        for version, day in (("1", "2020-01-01"), ("2", "2022-01-01")):
            files = {
                "tool.py": BACKEND.format(strict=version == "2"),
                "tool_wheels.py": Path(wheels.__file__).read_text(),
            }
            self.dated(make_wheel(self.server.files, "tool", version, files), day)

    def dated(self, file, day):
        self.server.attributes[file.name] = {"data-upload-time": f"{day}T12:00:00Z"}
        return file

    def wheel(self, name, version, day="2020-06-01", code="", **options):
        files = {f"{name}/__init__.py": code}
        return self.dated(make_wheel(self.server.files, name, version, files, **options), day)

    def sdist(self, name, day, **options):
        path = self.server.files / f"{name}-1.0.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for member, text in source_files(name, **options).items():
                info = tarfile.TarInfo(f"{name}-1.0/{member}")
                info.size = len(text.encode())
                archive.addfile(info, io.BytesIO(text.encode()))
        return self.dated(path, day)

    def source(self, folder, name, **options):
        for member, text in source_files(name, **options).items():
            write(folder / member, text)

    def commit(self, folder, day):
        when = f"{day}T12:00:00Z"
        git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GIT_COMMITTER_DATE", when)
            for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Work"]):
                subprocess.run([*git, *command], check=True)

    def requires(self, *lines):
        write(self.project / "requirements.txt", "\n".join(lines))

    def env(self, *more, project=None):
        return self.demo.jaxbuild(
            *("env", project or self.project, "--platform", PLATFORM, "--out", self.out),
            *("--python", Host.current().python, "--recipes", self.demo.recipes),
            *("--patches", self.demo.patches, "--index-url", self.server.index, *more),
        )

    def made(self, *more, **options):
        result = self.env("--json", *more, **options)
        assert result.code == 0, result.out + result.err
        return result.json

    def run(self, code, folder=None):
        command = [venv_python(folder or self.out), "-B", "-c", code]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def installed(self, folder=None):
        found = (folder or self.out).glob("lib/*/site-packages/*.dist-info")
        return dict(path.stem.split("-") for path in found)


@pytest.fixture
def world(demo, tmp_path):
    return World(demo, tmp_path)
