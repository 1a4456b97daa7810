"""The site's script and settings, on a small manual. scripts/check.py builds the real one."""

import re
import shutil
import subprocess
import sys

import pytest

from scripts.build_site import GATHERED, place_of
from scripts.generate_docs import PAGES, ROOT
from tests.helpers.demo import write


def build(folder, guide):
    settings = (ROOT / "zensical.toml").read_text("utf-8")
    write(folder / "zensical.toml", re.sub(r"(?ms)^nav = .*?^\]", "", settings))
    (folder / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/build_site.py", folder / "scripts")
    write(folder / "README.md", "# Home\n\n[A guide](docs/guide.md#a-guide)\n\n## Limits\n")
    write(folder / "CHANGELOG.md", "# Changelog\n")
    write(folder / "CONTRIBUTING.md", "# Contributing\n")
    write(folder / "recipes/a.toml", "schema = 1\n")
    write(folder / "docs/guide.md", f"# A guide\n\n{guide}\n")
    command = [sys.executable, "scripts/build_site.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_links_leave_docs_and_nothing_is_loaded_from_another_host(tmp_path):
    done = build(tmp_path, "[Limits](../README.md#limits) [A recipe](../recipes/a.toml)")
    assert done.returncode == 0, done.stderr
    site = tmp_path / "build/manual"
    page = (site / "guide/index.html").read_text("utf-8")
    assert 'href="../#limits"' in page
    assert 'href="../source/recipes/a.toml.txt"' in page
    assert (site / "source/recipes/a.toml.txt").read_text() == "schema = 1\n"
    assert '="http' not in page.replace('xmlns="http', "")


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("no-page.md", "no-page.md"),
        ("../recipes/no.toml", "no.toml"),
        ("../README.md#no-heading", "anchor"),
    ],
)
def test_a_broken_link_or_anchor_fails_the_build(tmp_path, target, said):
    done = build(tmp_path, f"[A link]({target})")
    assert done.returncode == 1
    assert said in done.stderr


def test_the_navigation_has_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert sorted(place_of(page) for page in PAGES) == sorted(GATHERED / name for name in listed)
