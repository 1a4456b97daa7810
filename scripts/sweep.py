"""Build and test every release that a tested recipe covers, one at a time.

Each result is added to a file of JSON lines. A later run skips the releases that have passed, so
an interrupted sweep resumes. Delete the file to start again. Each release's files are removed
before the next one starts.

Exit status: 0 if all passed, 1 if any failed, 3 if --minutes ended the run with releases left.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.request import Request
from jaxbuild.making.pairing import Gap
from jaxbuild.making.planner import resolver_for
from jaxbuild.support.files import remove
from jaxbuild.support.host import Host
from jaxbuild.support.progress import Progress
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import read_settings

# What a release leaves in the cache. Interpreters, Wine and index listings serve the next one too.
LARGE_SECTIONS = ("built", "environments", "files", "uv")


@dataclass(frozen=True)
class Outcome:
    platform: str
    release: str
    status: str
    """passed, failed, or unpublished if the index lacks one of the set's wheels."""
    detail: str
    seconds: int = 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("platforms", nargs="*", help="the default is every platform that has a tested recipe")
    add("--jax", type=SpecifierSet, default="", help="only these releases, such as '>=0.5,<0.6'")
    add("--results", type=Path, default="dist/sweep.jsonl", help="default: %(default)s")
    add("--cache", type=Path, default="dist/sweep-cache", help="default: %(default)s")
    add("--minutes", type=float, default="inf", help="start no release after this long")
    add("--keep-failures", action="store_true", help="do not try failed releases again")
    return parser.parse_args()


def tested_releases(
    platforms: list[str], wanted: SpecifierSet, cache: Cache
) -> Iterator[tuple[Version, str, Gap | None]]:
    """Each release and platform, with the reason if the index has no whole set for them."""
    catalog = load_catalog()
    with Fetcher(read_settings(os.environ), cache, Progress()) as fetcher:
        for platform in map(catalog.platform, platforms or catalog.platform_names):
            resolver = resolver_for(Request(platform), catalog, fetcher, cache, Host.current())
            for release in wanted.filter(resolver.releases()):
                recipe = catalog.recipe_for(platform, release)
                if recipe and recipe.proof.level == "tested":
                    found = resolver.nearest_set(release)
                    yield release, platform.name, found if isinstance(found, Gap) else None


def build(platform: str, release: Version, cache_folder: Path) -> Outcome:
    """Run the command that a user would run."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory(dir=cache_folder) as out:
        arguments = ["--platform", platform, "--jax", str(release), "--out", out, "--json"]
        finished = subprocess.run(
            [sys.executable, "-m", "jaxbuild", "wheel", *arguments],
            env={**os.environ, "JAXBUILD_CACHE": str(cache_folder)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    report = json.loads(finished.stdout or "{}")
    if finished.returncode == 0:
        status, detail = "passed", f"{report['evidence']}, Python {report['python']}"
    else:
        failed = [check for check in report.get("checks", ()) if check["status"] == "failed"]
        reasons = "; ".join(f"{check['name']}: {check['detail']}" for check in failed)
        status, detail = "failed", reasons or finished.stderr[-1000:].strip()
    return Outcome(platform, str(release), status, detail, round(time.monotonic() - started))


def read_outcomes(file: Path) -> dict[tuple[str, str], Outcome]:
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    outcomes = (Outcome(**json.loads(line)) for line in lines)
    return {(outcome.platform, outcome.release): outcome for outcome in outcomes}


def main() -> int:
    options = parse_arguments()
    deadline = time.monotonic() + 60 * options.minutes
    # A folder of its own, so that a user's cache is never emptied.
    cache_folder = options.cache.resolve() / "sweep"
    cache = Cache.locate({"JAXBUILD_CACHE": str(cache_folder)})
    options.results.parent.mkdir(parents=True, exist_ok=True)
    earlier = read_outcomes(options.results)
    outcomes = []
    jobs = sorted(tested_releases(options.platforms, options.jax, cache), key=lambda job: job[:2])
    for release, platform, gap in jobs:
        outcome = earlier.get((platform, str(release)))
        if gap:
            outcome = Outcome(platform, str(release), "unpublished", str(gap))
        elif not outcome or (outcome.status == "failed" and not options.keep_failures):
            if time.monotonic() > deadline:
                continue
            outcome = build(platform, release, cache_folder)
            with options.results.open("a", encoding="utf-8") as results:
                print(json.dumps(asdict(outcome)), file=results)
            for section in LARGE_SECTIONS:
                remove(cache.folder(section))
        print(f"{platform} {release}: {outcome.status}: {outcome.detail}", flush=True)
        outcomes.append(outcome)
    if not jobs:
        sys.exit("No tested recipe covers these platforms and releases. See `jaxbuild list`.")
    if left := len(jobs) - len(outcomes):
        print(f"{left} releases are left. Run the same command to continue.")
        return 3
    return int(any(outcome.status == "failed" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
