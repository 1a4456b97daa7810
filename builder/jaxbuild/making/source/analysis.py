"""`--analyze`: a `bazel` that analyzes whatever it is asked to build or run, and compiles nothing.

The build script runs as it does in a real build, with this first on PATH. So the targets and flags
are the script's own in every era, even in those that have no way to stop before they compile.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from installer.scripts import Script

_BAZEL, _RECORD = "JAXBUILD_ANALYZING_BAZEL", "JAXBUILD_ANALYZED_TARGETS"


def install(bazel: Path, record: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with our program in the place of `bazel`. It lists its work in `record`."""
    folder = bazel.with_name("analysis")
    folder.mkdir(exist_ok=True)
    script = Script("bazel", __name__, "main", "console")
    name, data = script.generate(sys.executable, "win-amd64" if os.name == "nt" else "posix")
    (folder / name).write_bytes(data)
    (folder / name).chmod(0o755)
    record.write_bytes(b"")
    path = os.pathsep.join([str(folder), env["PATH"]])
    return {**env, "PATH": path, _BAZEL: str(bazel), _RECORD: str(record)}


def analyzed_targets(record: Path) -> tuple[str, ...]:
    """None at all if the analysis of any one failed."""
    lines = record.read_text("utf-8").splitlines()
    return () if "failed" in lines else tuple(dict.fromkeys(lines))


def main() -> int:
    bazel, words = os.environ[_BAZEL], sys.argv[1:]
    operands = _without_options(words)
    if not operands or operands[0] not in ("build", "run"):
        return subprocess.call([bazel, *words])
    command = operands[0]
    position = words.index(command)
    startup, rest = words[:position], words[position + 1 :]
    if command == "run":  # What follows `--` is for the program that would run.
        rest = list(takewhile(lambda word: word != "--", rest))
    code = subprocess.call([bazel, *startup, "build", "--nobuild", *rest])
    lines = ["failed"] if code else _without_options(rest)
    with Path(os.environ[_RECORD]).open("a", encoding="utf-8") as record:
        record.writelines(f"{line}\n" for line in lines)
    return code


def _without_options(words: Sequence[str]) -> list[str]:
    return [word for word in words if not word.startswith("-")]
