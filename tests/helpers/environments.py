"""Virtual environments, and an installer with the settings that the test has set."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from jaxbuild.support.progress import Progress
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.settings import read_settings
from jaxbuild.tools.venvs import Installer, venv_python


def environment(folder, *wheels):
    uv = [find_uv_bin(), "--quiet", "--no-cache", "--offline", "--no-config"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    if wheels:
        install = ["pip", "install", "--no-deps", "--python", venv_python(folder)]
        subprocess.run([*uv, *install, *wheels], check=True)
    return folder


def add(folder, *arguments):
    """Install real packages from the registry."""
    command = [find_uv_bin(), "pip", "install", "--quiet", "--python", venv_python(folder)]
    subprocess.run([*command, *arguments], check=True)
    return folder


def follow(remedy, then=(), **variables):
    """Run the remedy's first command as a user would, and `then` in the same shell."""
    path = f"{Path(find_uv_bin()).parent}{os.pathsep}{os.environ['PATH']}"
    command = re.search(r"`(.+?)`", remedy)[1]
    if then:
        command += f" && {shlex.join(map(str, then))}"
    subprocess.run(command, shell=True, check=True, env={**os.environ, "PATH": path, **variables})


def installer_for(fetcher):
    return Installer(fetcher, read_settings(os.environ), Cache.locate(os.environ), Progress())
