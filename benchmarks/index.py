"""Adding one set to an index of 10,000 files, beside dumb-pypi given the earlier list of files."""

import json
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.timing import JAXBUILD, RUNS, cost, row
from tests.helpers.wheels import make_wheel
from tests.workflows.index.sets import edit_report, make_set, wheel_record

PLATFORMS = ("linux-cuda12", "linux-cuda13")
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
SETS = 2500  # Of four wheels each.


def measure(scratch):
    site, pages = scratch / "site", scratch / "dumb-pypi"
    cost([JAXBUILD, "index", "add", site, cuda_set(scratch, "0.0.1")], runs=1)
    multiply(site, range(1, SETS))
    cost([JAXBUILD, "index", "refresh", site], runs=1)
    before, after = scratch / "before.json", scratch / "after.json"
    dumb_pypi = [Path(sys.executable).with_name("dumb-pypi"), "--output-dir", pages]
    dumb_pypi += ["--packages-url", "../../files", "--no-per-release-json"]
    _list_files(site, after)
    cost([*dumb_pypi, "--package-list-json", after], runs=1)
    ours, peer = [], []
    for run in range(RUNS):
        ours.append(cost([JAXBUILD, "index", "add", site, cuda_set(scratch, f"9.{run}")], runs=1))
        shutil.move(after, before)
        _list_files(site, after)
        lists = ["--package-list-json", after, "--previous-package-list-json", before]
        peer.append(cost([*dumb_pypi, *lists], runs=1))
    seconds = [statistics.median(run.seconds for run in runs) for runs in (ours, peer)]
    multiply(site, range(SETS, 10 * SETS))
    large = cost([JAXBUILD, "index", "add", site, cuda_set(scratch, "10.0")], runs=1)
    _list_files(site, after)
    large_peer = cost([*dumb_pypi, "--package-list-json", after], runs=1)
    front = (site / "index.html").stat().st_size / 1e3
    return [
        row("Add a set to an index of 10,000 files", *seconds, "dumb-pypi, incremental"),
        row("Memory at 100,000 files", large.megabytes, large_peer.megabytes, "dumb-pypi", "MB"),
        row("Front page at 100,000 files", front, unit="kB"),
    ]


def cuda_set(scratch, release):
    """With as many checks as a real one, each tied to the wheels' hashes."""
    folder = make_set(scratch, release, platform=PLATFORMS[0])
    more = [make_wheel(folder, f"jax-cuda12-{part}", release, {}) for part in ("plugin", "pjrt")]

    def complete(report):
        report["wheels"] += map(wheel_record, more)
        hashes = {wheel["file"]: wheel["sha256"] for wheel in report["wheels"]}
        report["checks"] = [check | {"wheels": hashes} for check in report["checks"]] * 5

    edit_report(folder, complete)
    return folder


def multiply(site, numbers):
    """Copies of the one record under other names, each with files of its own (empty ones)."""
    (original,) = site.glob("records/*/0.0.1-*.json")
    text = original.read_text()
    for number in numbers:
        platform, python = PLATFORMS[number % 2], PYTHONS[number % 5]
        record = json.loads(text.replace("0.0.1", f"0.{number}.0"))
        record |= {"platform": platform, "python": python}
        name = f"{record['release']}-cp{python.replace('.', '')}-{record['build']}.json"
        (site / "records" / platform).mkdir(exist_ok=True)
        (site / "records" / platform / name).write_text(json.dumps(record, indent=1))
        (site / "files" / record["release"]).mkdir()
        for file in record["files"]:
            for ending in ("", ".metadata"):
                (site / "files" / f"{file['stored_as']}{ending}").touch()


def _list_files(site, path):
    lines = [
        json.dumps(
            {
                "filename": file["file"],
                "hash": f"sha256={file['sha256']}",
                "requires_python": file["requires_python"],
                "core_metadata": f"sha256={file['metadata_sha256']}",
            }
        )
        for record in site.glob("records/*/*.json")
        for file in json.loads(record.read_text())["files"]
    ]
    path.write_text("\n".join(lines))
