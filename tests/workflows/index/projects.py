"""A user's project, which follows install lines with the real pip, uv, Poetry or pixi."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib

from packaging.markers import Marker
from uv import find_uv_bin

MINOR = sys.version_info.minor
PYTHON, SECOND_PYTHON = f"3.{MINOR}", f"3.{MINOR + 1}"
LINUX = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}
LINUX_ARM = LINUX | {"platform_machine": "aarch64"}
MAC = {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64"}
WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"}


def versions_in(folder):
    wheels = json.loads((folder / "report.json").read_text())["wheels"]
    return {wheel["name"]: wheel["version"] for wheel in wheels}


def of_jax(versions):
    return {name: version for name, version in versions.items() if name.startswith("jax")}


class Project:
    """`stock` replaces the default index."""

    def __init__(self, folder, pythons, stock=None, dependencies=()):
        self.folder = folder
        self.file = folder / "pyproject.toml"
        self.python = folder / ".venv/bin/python"
        self.env = {name: text for name, text in os.environ.items() if name != "CONDA_PREFIX"}
        self.env |= {
            "VIRTUAL_ENV": str(folder / ".venv"),
            "PIP_COMPILE": "no",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_CACHE_DIR": str(folder.parent / "uv-cache"),
            "POETRY_CACHE_DIR": str(folder.parent / "poetry-cache"),
            "POETRY_KEYRING_ENABLED": "false",
            "PIXI_CACHE_DIR": str(folder.parent / "pixi-cache"),
        }
        folder.mkdir()
        self.file.write_text(
            f'[project]\nname = "mine"\nversion = "1"\nrequires-python = "{pythons}"\n'
            f"dependencies = {json.dumps(dependencies)}\n[tool.poetry]\npackage-mode = false\n"
        )
        if stock:
            self.env |= {"PIP_INDEX_URL": stock, "UV_DEFAULT_INDEX": stock}
            self.append(f'[[tool.poetry.source]]\nname = "stock"\nurl = "{stock}"')
        self.run(f"uv venv --python {shlex.quote(sys.executable)}")

    def append(self, text):
        with self.file.open("a") as file:
            file.write(f"\n{text}\n")

    def run(self, line):
        tool, *arguments = shlex.split(line)
        program = {
            "pip": [sys.executable, "-m", "pip", "--python", self.python],
            "uv": [find_uv_bin()],
            "poetry": [sys.executable, "-m", "poetry", "--no-interaction"],
        }.get(tool, [tool])
        done = subprocess.run(
            [*program, *arguments], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def follow(self, steps):
        for step in steps:
            if step.startswith("# From: "):
                self.file.write_text(re.sub(r"(?s)# From: .*# End", "", self.file.read_text()))
                self.append(step)
            else:
                for line in step.splitlines():
                    self.run(line)

    def everything_installed(self, where=""):
        listed = json.loads(self.run(f"uv pip list --format=json {where}"))
        return {package["name"]: package["version"] for package in listed}

    def installed(self, where=""):
        return of_jax(self.everything_installed(where))

    def from_the_lock_on(self, python, system="linux"):
        """What uv installs for another Python or system, which need not be on this machine."""
        target = f"{system}-{python}"
        self.run("uv export --locked --no-emit-project --output-file pylock.toml")
        options = f"--python-version {python} --python-platform {system} --target {target}"
        self.run(f"uv pip install -r pylock.toml {options}")
        (wheel,) = self.folder.glob(f"{target}/jaxlib-*.dist-info/WHEEL")
        assert f"Tag: cp{python.replace('.', '')}-" in wheel.read_text()
        return self.installed(f"--target {target}")

    def in_poetrys_lock(self, system, python=PYTHON):
        """Poetry installs only for this machine, so this reads its lock as its installer does."""
        there = system | {"python_version": python, "python_full_version": f"{python}.0"}
        versions = {}
        for package in tomllib.loads((self.folder / "poetry.lock").read_text())["package"]:
            markers = package.get("markers", {})
            for group in set(package["groups"]) - {"jaxbuild-constraints"}:
                marker = markers if isinstance(markers, str) else markers.get(group)
                if not marker or Marker(marker).evaluate(there):
                    chosen = versions.setdefault(package["name"], package["version"])
                    assert chosen == package["version"]
        return versions
