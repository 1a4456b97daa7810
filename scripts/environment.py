"""The checkout's own virtual environment, made and filled on first use."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")


def prepare(extra: str = "") -> None:
    """Install jaxbuild, unless this pyproject.toml has been installed with this extra."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("jaxbuild needs Python 3.11 or newer. Run this script with one.")
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / f"installed-{digest[:16]}-{extra}"
    if stamp.exists():
        return
    print(f"Installing jaxbuild into {VENV}", file=sys.stderr)
    try:
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    except subprocess.CalledProcessError:
        sys.exit("This Python cannot make a virtual environment. On Debian, install python3-venv.")
    install = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--editable"]
    # The tests import few of the tools' modules, and compiling all of them takes a long time.
    install += [f".[{extra}]", "--no-compile"] if extra else ["."]
    if subprocess.call(install, cwd=ROOT, stdout=sys.stderr):
        sys.exit("pip could not install jaxbuild; its reason is above.")
    stamp.touch()
