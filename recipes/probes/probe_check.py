"""Run a user's script, or their tests with pytest, and name each file of theirs that it reads.

JAXBUILD_CHECK is the folder that holds the check's files. The arguments are `script PATH` or
`pytest PATH [SETTINGS]`, with paths from that folder.
"""

from __future__ import annotations

import os
import runpy
import sys
from collections import Counter
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

_SKIPPED = 77
_NO_TESTS = 5
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/System", "/Library")


class Reads:
    """An audit hook. It speaks at once, because the script may crash later."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: set[str] = set()
        self._output = os.dup(1)  # pytest redirects the usual one.
        places = [sys.prefix, sys.base_prefix, str(Path.cwd()), *sys.path, *_SYSTEM]
        folders = [Path(place) for place in places if place]
        self._not_the_users = {folder for folder in folders if folder not in root.parents} - {root}

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        name = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 (it keeps links)
        if name in self._seen:
            return
        self._seen.add(name)
        is_written = arguments[2] & (os.O_TRUNC | os.O_APPEND | os.O_EXCL)
        if not is_written:
            self._note(_source_of(Path(name)))

    def _note(self, path: Path) -> None:
        if not self._not_the_users.isdisjoint(path.parents) or not os.path.isfile(path):  # noqa: PTH113
            return
        if self._root in path.parents:
            name = path.relative_to(self._root).as_posix()
        elif any(part.startswith(".") and part not in self._root.parts for part in path.parts):
            return  # A library's own cache or settings.
        else:
            name = f"../{path.name}"
        os.write(self._output, b"jaxbuild-read " + name.encode(errors="replace") + b"\n")


def _source_of(path: Path) -> Path:
    if path.suffix != ".pyc":
        return path
    try:
        return Path(source_from_cache(str(path)))
    except ValueError:  # pytest's own bytecode.
        return path.parent.parent / (path.name.partition(".")[0] + ".py")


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


def run_pytest(root: Path, target: Path, settings: str = "") -> int:
    import pytest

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


def main(how: str, name: str, *settings: str) -> int:
    root = Path(os.path.abspath(os.environ.pop("JAXBUILD_CHECK")))  # noqa: PTH100
    target = root / name
    sys.addaudithook(Reads(root))
    del sys.path[0]  # The names of the probes could hide a module.
    sys.argv = [str(target)]
    if how == "pytest":
        return run_pytest(root, target, *settings)
    sys.path.insert(0, str(target.parent))
    runpy.run_path(str(target), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
