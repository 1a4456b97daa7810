"""Writers that are killed, and writers that run at once, as real processes."""

import random
import shutil
import subprocess
import sys

import pytest

from tests.workflows.index.sets import dead_links, files_of, links_of, make_set, records_of

pytestmark = pytest.mark.slow

# Kills itself, with no clean-up, just before its Nth change to the site. It says how many it made.
KILLED_AT = """
import os, signal, sys
from jaxbuild.cli.main import run

last, *arguments = sys.argv[1:]
changes = 0

def count(event, details):
    global changes
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir"):
        if str(details[0]).startswith(arguments[2]):
            changes += 1
            if changes == int(last):
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

sys.addaudithook(count)
code = run(arguments)
print(changes)
sys.exit(code)
"""


def killed_at(change, *arguments):
    command = [sys.executable, "-c", KILLED_AT, str(change), "index", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("kills", [5, pytest.param(None, marks=pytest.mark.optin, id="every")])
@pytest.mark.parametrize("verb", ["add", "prune"])
def test_a_kill_at_any_point_loses_nothing(jaxbuild, tmp_path, verb, kills):
    start, whole = tmp_path / "start", tmp_path / "whole"
    nights = [make_set(tmp_path, f"0.8.0.dev2026010{day}") for day in (1, 2, 3)]
    jaxbuild("index", "add", start, *nights[:2])
    other = make_set(tmp_path, platform="win-cpu")
    arguments = [nights[2], other] if verb == "add" else ["--keep", 1]
    changes = int(killed_at(0, verb, shutil.copytree(start, whole), *arguments).stdout.split()[-1])
    kept = records_of(start).keys() & records_of(whole).keys()

    for change in random.Random(6).sample(range(1, changes + 1), kills or changes):
        site = shutil.copytree(start, tmp_path / f"killed-{change}")
        assert killed_at(change, verb, site, *arguments).returncode != 0
        assert not dead_links(site)
        assert kept <= records_of(site).keys()

        assert jaxbuild("index", verb, site, *arguments).code == 0
        assert jaxbuild("index", "verify", site).code == 0
        assert files_of(site).keys() == files_of(whole).keys()


def test_eight_writers_at_once_lose_nothing(jaxbuild, site, tmp_path):
    folders = [make_set(tmp_path, python=f"3.{minor}") for minor in range(8, 16)]
    command = [sys.executable, "-m", "jaxbuild", "index", "add", site]
    writers = [subprocess.Popen([*command, f], stdout=subprocess.DEVNULL) for f in folders]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert len(records_of(site)) == 8
    assert len(links_of(site / "linux-cpu/links.html")) == 9
    assert jaxbuild("index", "verify", site).code == 0
