"""Virtual environments, and an installer with the settings that the test has set."""

import os
import subprocess
import sys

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


def installer_for(fetcher):
    return Installer(fetcher, read_settings(os.environ), Cache.locate(os.environ), Progress())
