"""Run jaxbuild from a checkout, setting it up first: python scripts/run.py wheel"""

import signal
import subprocess
import sys

from environment import PROGRAMS, prepare

prepare()
process = subprocess.Popen([PROGRAMS / "python", "-m", "jaxbuild", *sys.argv[1:]])
signal.signal(signal.SIGINT, signal.SIG_IGN)  # jaxbuild gets Ctrl-C too, and reports it.
sys.exit(process.wait())
