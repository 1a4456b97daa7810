"""Build the manual as a searchable site in build/manual. A broken link or anchor fails it.

The pages are written for the repository, and a site must have all its files in one folder. So they
are gathered first: docs/, the pages at the root, and as plain text each file that a page links to.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
GATHERED = ROOT / "build/pages"
ROOT_PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#]+")


def place_of(path: Path) -> Path:
    if path.is_relative_to(DOCS):
        return GATHERED / path.relative_to(DOCS)
    if path in ROOT_PAGES:
        return GATHERED / path.name
    return GATHERED / "source" / f"{path.relative_to(ROOT)}.txt"


def gather(page: Path) -> list[str]:
    """Returns a sentence for each link that leads to no file."""
    broken = []

    def moved(link: re.Match[str]) -> str:
        target = (page.parent / link[0]).resolve()
        if not target.is_file():
            broken.append(f"{page.relative_to(ROOT)} links to {link[0]}, which is not a file.")
            return link[0]
        place = place_of(target)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(target, place)
        return Path(os.path.relpath(place, place_of(page).parent)).as_posix()

    text = _LINK.sub(moved, page.read_text(encoding="utf-8"))
    # GitHub needs a pipe in a table escaped even inside code. The site would show the backslash.
    text = re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), text)
    place_of(page).write_text(text, encoding="utf-8")
    return broken


def main() -> int | str:
    shutil.rmtree(GATHERED, ignore_errors=True)
    shutil.copytree(DOCS, GATHERED)
    broken = []
    for page in [*ROOT_PAGES, *sorted(DOCS.rglob("*.md"))]:
        broken += gather(page)
    if broken:
        return "\n".join(broken)
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    return subprocess.call(command, cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
