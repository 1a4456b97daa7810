"""Run a user's script, or their tests with pytest, and record which of their files it reads.

JAXBUILD_CHECK is the folder that holds the check's files, and the arguments' paths are from there.
"""

from __future__ import annotations

import argparse
import os
import runpy
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Any

_SKIPPED = 77
_NO_TESTS = 5
_WATCHING = Path(__file__).with_name("watching")


class Outcomes:
    """A plugin for pytest."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first_failure = ""

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._add(report)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._add(report)

    def _add(self, report: Any) -> None:
        self.counts[report.outcome] += 1
        if report.failed and not self.first_failure:
            lines = report.longreprtext.splitlines() or [""]
            errors = [line[1:].strip() for line in lines if line.startswith("E ")]
            self.first_failure = f"{report.nodeid}: {errors[0] if errors else lines[-1]}"


def run_pytest(root: Path, target: Path, settings: str) -> int:
    import pytest

    if target.is_dir():  # As with `python -m pytest tests`, but the wheels come first.
        sys.path.append(str(target.parent))
    outcomes = Outcomes()
    options = ["-c", str(root / settings) if settings else os.devnull, "-o", "addopts="]
    options += ["--rootdir", str(root), "--confcutdir", str(root)]
    code = pytest.main([str(target), "-q", "-p", "no:cacheprovider", *options], [outcomes])
    summary = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.counts.items()))
    if code in (0, _NO_TESTS) and not outcomes.counts["passed"]:
        print(f"pytest ran no test ({summary or 'it found none'}).")
        return _SKIPPED
    if summary:
        print(f"pytest: {summary}. {outcomes.first_failure}".strip())
    return int(code)


def run_script(script: Path) -> None:
    """It returns only if the script ends well."""
    sys.path.insert(0, str(script.parent))
    # runpy would put this module back afterwards, while the script's threads may still need theirs.
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script)
    try:
        exec(compile(script.read_bytes(), str(script), "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise


def working_copy(root: Path, empty_folders: list[str]) -> Path:
    """It gets back what files lose on their way in a set or a kit."""
    place = Path(tempfile.mkdtemp(dir=Path.cwd().parent))
    copy = Path(shutil.copytree(root, place / root.name))
    for name in empty_folders:
        (copy / name).mkdir(parents=True, exist_ok=True)
    for file in filter(Path.is_file, copy.rglob("*")):
        with file.open("rb") as stream:
            is_program = stream.read(4).startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe"))
        if is_program:
            file.chmod(0o755)
    return copy


def watch(root: Path) -> None:
    libraries = [place for place in sys.path if place]
    for_children = [str(_WATCHING), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update(
        JAXBUILD_CHECK=str(root),
        JAXBUILD_STARTED=str(time.time()),
        JAXBUILD_LIBRARIES=os.pathsep.join(libraries),
        PYTHONPATH=os.pathsep.join(for_children),
    )
    reads = runpy.run_path(str(_WATCHING / "sitecustomize.py"))["Reads"]
    sys.addaudithook(reads(libraries))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--target", required=True)
    parser.add_argument("--script", action="store_true")
    parser.add_argument("--pytest", action="store_true")
    parser.add_argument("--settings", default="")
    parser.add_argument("--copy", action="store_true", help="the check must not change its files")
    parser.add_argument("--folder", action="append", default=[], help="an empty one, for the copy")
    order = parser.parse_args()
    root = Path(os.path.abspath(os.environ["JAXBUILD_CHECK"]))  # noqa: PTH100 (it keeps links)
    if order.copy:
        root = working_copy(root, order.folder)
    target = root / order.target
    watch(root)
    del sys.path[0]  # The names of the probes could hide a module.
    sys.argv = [str(target)]
    if order.script:
        run_script(target)
    return run_pytest(root, target, order.settings) if order.pytest else 0


if __name__ == "__main__":
    sys.exit(main())
