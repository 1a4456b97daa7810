"""What a kit's run.py does: install the kit's wheels, run its jobs, and write down the results.

Every kit has a copy of this module, so it needs only Python 3.8's standard library.
"""

from __future__ import annotations

import argparse
import base64
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import traceback
import venv
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any

from jaxbuild.support.errors import BadInput, ExitCode, JaxbuildError, MachineLacks
from jaxbuild.support.paths import long_path, new_folder, rename
from jaxbuild.target.devices import CannotRun, has_usable, is_newer_than, own_emulator
from jaxbuild.target.driver import SKIPPED, Driver, Interpreter, Job, JobResult
from jaxbuild.target.fitness import Storage, is_lack_of_room

MANIFEST = "kit.json"
_MOST_SHOWN = 12
_OWNER = "jaxbuild-owner"
_SECONDS_UNTIL_ABANDONED = 24 * 60 * 60
_SECONDS_BETWEEN_COUNTS = 5
_DATA = re.compile(r"[^/]+\.data/(\w+)/(.+)")


def main(place: str) -> int:
    folder = Path(place)
    parser = argparse.ArgumentParser(
        description="Test a set of wheels on this machine. It uses no network, and changes "
        "nothing outside its own folder."
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=folder / "results.json",
        metavar="FILE",
        help="where to write the results (default: results.json in the kit)",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every check, and the output of a failure"
    )
    parser.add_argument("--sent", action="store_true", help=argparse.SUPPRESS)  # By --via.
    options = parser.parse_args()
    storage = Storage(folder, "set TMPDIR to" if options.sent else "move the kit to")
    for name in ("SIGTERM", "SIGHUP"):  # A job's time limit, and a closed terminal.
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        return run_kit(storage, options.results, verbose=options.verbose)
    except KeyboardInterrupt:
        return _end(ExitCode.INTERRUPTED, "Interrupted. No results were written.")
    except JaxbuildError as error:
        return _end_with_error(error)
    except OSError as error:
        if is_lack_of_room(error):
            return _end_with_error(storage.full(error))
        remedy = "The kit's folder must be writable, with room for its wheels unpacked."
        return _end_with_error(MachineLacks(str(error), remedy))
    except Exception:  # Python would exit with 1, which means that a check failed.
        return _end(ExitCode.INTERNAL, traceback.format_exc())


def _end_with_error(error: JaxbuildError) -> int:
    return _end(error.code, f"error: {error.message}\n{error.remedy}")


def _end(code: int, message: str) -> int:
    _say(message, sys.stderr)
    return code


def _say(text: str, stream: IO[str] | None = None) -> None:
    """A log on a full disk, or a closed pipe, changes neither the results nor the exit code."""
    stream = stream or sys.stdout
    try:
        print(text, file=stream, flush=True)
    except OSError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def run_kit(storage: Storage, results: Path, *, verbose: bool = False) -> int:
    folder = storage.root
    kit = _read_kit(folder)
    if results.is_dir() or not os.access(results.absolute().parent, os.W_OK):
        raise BadInput(f"Cannot write the results to {results}.", "Choose another --results.")
    machine = _describe_machine(kit)
    borrowed = _borrowed_sites(kit, folder)
    variant = kit["variants"]["device" if machine["has_device"] else "no-device"]
    slowdown = 3 if machine["emulator"] else 1
    jobs = [_adapt_job(Job(**job), folder, slowdown) for job in variant["jobs"]]
    _introduce(kit, machine)
    remove_abandoned_work(folder)
    with _work_folder(folder) as work:
        environments = _Environments(folder, work, variant["environments"], borrowed)
        same_run = json.dumps([kit["files"], machine, platform.node()], sort_keys=True)
        state = folder / "state" / hashlib.sha256(same_run.encode()).hexdigest()[:16]
        printer = _Printer(verbose)
        driver = Driver(
            enter=environments.enter,
            env=_variables(kit["variables"], work / "home"),
            isolation=kit["isolation"],
            has_device=machine["has_device"],
            scratch=work,
            state=state,
            on_progress=printer.progress,
            on_result=printer.result,
            storage=storage,
            device=kit["device"],
        )
        outcome = driver.run(jobs)
    document = {
        "schema": 1,
        "kit": kit["identity"],
        "machine": machine,
        "finished": datetime.now(timezone.utc).isoformat(),
        "outcome": asdict(outcome),
    }
    _write_whole(results, json.dumps(document))
    _say(
        f"\nThese failed: {', '.join(printer.failed)}."
        if printer.failed
        else "\nThe checks have run."
    )
    _say(f"The results are in {results}. To grade them and add them to the set's report, run:")
    _say(f"    jaxbuild smoke SET_DIR --results {_quoted(results.name)}")
    return ExitCode.CHECK_FAILED if printer.failed else ExitCode.DONE


def _quoted(name: str) -> str:
    return subprocess.list2cmdline([name]) if sys.platform == "win32" else shlex.quote(name)


def _write_whole(results: Path, text: str) -> None:
    if results.exists() and not results.is_file():  # Such as a pipe.
        results.write_text(text, encoding="utf-8")
        return
    target = results.resolve()
    draft = target.with_name(f".jaxbuild-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        rename(draft, target)
    except OSError as error:
        raise MachineLacks(
            f"Cannot write the results to {results}: {error.strerror}.",
            "Make room there or choose another --results, and run the kit again.",
        ) from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _work_folder(kit: Path) -> Iterator[Path]:
    """A folder for one run. A file in it names this node, and is locked while the run lasts."""
    work = new_folder(kit, "work-")
    try:
        with (work / _OWNER).open("wb", buffering=0) as owner:
            with suppress(OSError):  # Some shared disks have no locks.
                _lock(owner)
                owner.write(platform.node().encode())
            yield work
        if not (work / _OWNER).exists():
            raise MachineLacks(
                f"{work} was deleted while the checks ran in it.", "Run the kit again."
            )
    finally:
        _remove_work(work)


def remove_abandoned_work(kit: Path) -> None:
    """Delete the folders of runs that were killed."""
    for owner in kit.glob(f"work-*/{_OWNER}"):
        with suppress(OSError):
            if _is_abandoned(owner):
                _remove_work(owner.parent)


def _is_abandoned(path: Path) -> bool:
    """A shared disk may not show another node's lock, so such a folder must also be old."""
    status = path.stat()
    is_old = time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED
    if not status.st_size:  # Its run could take no lock, or is about to.
        return is_old
    with path.open("r+b", buffering=0) as owner:
        _lock(owner)
        return is_old or owner.read() == platform.node().encode()


def _lock(file: IO[bytes]) -> None:
    """Raises OSError if another process has the lock. It ends when the file is closed."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_work(work: Path) -> None:
    """The owner's file goes last, so that the next run can finish this after a kill."""
    work = long_path(work)
    for folder in work.glob("*/"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(work, ignore_errors=True)


def _read_kit(folder: Path) -> dict[str, Any]:
    """A file that was damaged on its way here must not count against the wheels."""
    remedy = "Copy the whole folder again, without converting line endings."
    try:
        kit: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadInput(f"The kit's {MANIFEST} is missing or damaged.", remedy) from error
    for name, sha256 in kit["files"].items():
        if not (folder / name).is_file() or _digest(folder / name, "sha256").hex() != sha256:
            raise BadInput(f"The kit's {name} is missing or damaged.", remedy)
    return kit


def _digest(path: Path, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm)
    with path.open("rb") as stream:
        while piece := stream.read(1 << 20):
            digest.update(piece)
    return digest.digest()


def _describe_machine(kit: dict[str, Any]) -> dict[str, Any]:
    """Raises MachineLacks if the kit's wheels cannot run here."""
    # On Windows, platform.machine() queries WMI, which is slow and can hang.
    arch = sysconfig.get_platform()[4:] if sys.platform == "win32" else platform.machine()
    if [sys.platform, arch] != kit["system"]:
        raise MachineLacks(
            f"This kit is for {kit['platform']}, and this Python is for {sys.platform} on {arch}.",
            f"Run it on a {kit['platform']} machine.",
        )
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        python += "t"
    is_64_bit_cpython = sys.implementation.name == "cpython" and sys.maxsize > 2**32
    if python != kit["python"] or not is_64_bit_cpython:
        raise MachineLacks(
            f"This kit needs a 64-bit CPython {kit['python']}, and {sys.executable} is "
            f"{platform.python_implementation()} {python}.",
            f"Run it with python{kit['python']}, or build the set with --python {python}.",
        )
    if kit["glibc"]:
        _require_glibc(kit["glibc"])
    has_device = bool(kit["device"]) and has_usable(kit["device"])
    return {
        "system": sys.platform,
        "arch": arch,
        "python": python,
        "emulator": own_emulator(),
        "has_device": has_device,
        "is_newer": is_newer_than(kit.get("machine")),
    }


def _require_glibc(needed: list[int]) -> None:
    libc, version = platform.libc_ver() if sys.platform == "linux" else ("", "")
    if libc == "glibc":
        numbers = [int(number) for number in version.split(".")[:2]]
        if numbers >= needed:
            return
    present = f"{libc} {version}" if libc else "another C library"
    raise MachineLacks(
        f"The kit's wheels need glibc {needed[0]}.{needed[1]}, and this machine has {present}.",
        "Run it on a newer system, or in a container.",
    )


def _introduce(kit: dict[str, Any], machine: dict[str, Any]) -> None:
    _say(kit["title"])
    if machine["emulator"]:
        _say(f"This system is emulated ({machine['emulator']}), so the evidence is not `hardware`.")
    if machine["is_newer"]:
        _say(f"This is not a {kit['machine']['name']}, so the evidence is at most `lowered`.")
    if kit["device"] and not machine["has_device"]:
        _say(f"There is no {kit['device']['name']} here, so nothing will run on one.")


def _borrowed_sites(kit: dict[str, Any], folder: Path) -> list[Path]:
    """With --changed-only, where this Python's packages are. They must be the set's own files."""
    if not kit["identity"]["changed_only"]:
        return []
    places = (Path(place).resolve() for place in sys.path)
    sites = [site for site in places if site.is_dir() and site not in (folder, folder / "lib")]
    for wheel, record in kit["borrowed"].items():
        for name, (algorithm, expected) in record.items():
            data = _DATA.fullmatch(name)
            if data and data[1] not in ("purelib", "platlib"):
                continue
            installed_name = data[2] if data else name
            difference = _difference_from_record(installed_name, algorithm, expected, sites)
            if difference:
                raise MachineLacks(
                    f"{sys.executable} does not have the set's {wheel}: {difference}.",
                    "Use a Python that has that wheel, or make the kit without --changed-only.",
                )
    return sites


def _difference_from_record(
    name: str, algorithm: str, expected: str, sites: list[Path]
) -> str | None:
    """As on import, the first folder that has the file decides."""
    for site in sites:
        path = site / name
        if path.is_file():
            found = base64.urlsafe_b64encode(_digest(path, algorithm)).rstrip(b"=")
            return None if found == expected.encode() else f"{path} is different"
    return f"{name} is missing"


def _adapt_job(job: Job, folder: Path, slowdown: int) -> Job:
    """The job with this machine's paths, and with time for its speed."""
    inputs = {name: str(folder / path) for name, path in job.inputs.items()}
    script = str(folder / job.script)
    return replace(job, script=script, inputs=inputs, timeout=job.timeout * slowdown)


def _variables(rules: dict[str, Any], home: Path) -> dict[str, str]:
    home.mkdir()
    variables = {}
    for name, value in os.environ.items():
        if not any(fnmatchcase(name, glob) for glob in rules["unset"]):
            variables[name] = value
    variables.update(rules["set"])
    for name in rules["folders"]:
        variables[name] = str(home)
    return variables


class _Environments:
    """A venv for each list of wheels. A wheel is unpacked once, and linked into each."""

    def __init__(
        self, folder: Path, work: Path, wheels: dict[str, Any], borrowed: list[Path]
    ) -> None:
        self._folder, self._work, self._wheels, self._borrowed = folder, work, wheels, borrowed
        self._made: dict[tuple[str, ...], Interpreter] = {}

    def enter(self, name: str) -> Interpreter:
        if isinstance(self._wheels[name], str):  # Why no wheels could be chosen for it.
            raise CannotRun(self._wheels[name], "")
        wheels = tuple(self._wheels[name])
        if wheels not in self._made:
            _say(f"Installing the environment '{name}'")
            self._made[wheels] = self._create(self._work / f"env{len(self._made)}", wheels)
        return self._made[wheels]

    def _create(self, root: Path, wheels: tuple[str, ...]) -> Interpreter:
        windows = sys.platform == "win32"
        venv.EnvBuilder(symlinks=not windows).create(root)
        site = next(root.glob("Lib/site-packages" if windows else "lib/*/site-packages"))
        for wheel in wheels:
            unpacked = long_path(self._work) / hashlib.sha256(wheel.encode()).hexdigest()[:8]
            if not unpacked.exists():
                _unpack(self._folder / wheel, unpacked, site.relative_to(root).as_posix())
            shutil.copytree(unpacked, long_path(root), copy_function=_link, dirs_exist_ok=True)
        lines = (f"import site; site.addsitedir({str(other)!a})\n" for other in self._borrowed)
        (site / "borrowed.pth").write_text("".join(lines), encoding="ascii")
        python = root / ("Scripts/python.exe" if windows else "bin/python")
        return Interpreter([python], [site, *self._borrowed])


def _unpack(wheel: Path, root: Path, site: str) -> None:
    scripts = "Scripts" if sys.platform == "win32" else "bin"
    places = {"purelib": site, "platlib": site, "scripts": scripts, "data": "."}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            data = _DATA.fullmatch(member.filename)
            if data:
                kind, name = data.groups()
                member.filename = f"{places.get(kind, kind)}/{name}"
            else:
                member.filename = f"{site}/{member.filename}"
            path = Path(archive.extract(member, root))
            mode = member.external_attr >> 16
            if mode & 0o111:
                path.chmod(0o755)


def _link(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)  # Two wheels may have the same file.
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


class _Printer:
    """Shows what each job saw. Only `jaxbuild smoke` knows which failures are known issues."""

    def __init__(self, verbose: bool) -> None:
        self.failed: list[str] = []
        self._verbose = verbose
        self._last_count = 0.0

    def progress(self, job: Job, done: int, total: int) -> None:
        if time.monotonic() - self._last_count >= _SECONDS_BETWEEN_COUNTS:
            self._last_count = time.monotonic()
            _say(f"{job.name}: {done} of {total}")

    def result(self, job: Job, result: JobResult) -> None:
        rows = _rows_of(result)
        counts = Counter(status for status, _ in rows)
        if job.decisive and "failed" in counts:
            self.failed.append(job.name)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        _say(f"{job.name}: {summary}")
        if len(rows) > _MOST_SHOWN:
            rows = [(status, text) for status, text in rows if status == "failed"]
        for status, text in rows[:_MOST_SHOWN]:
            if self._verbose or status != "passed" or "stand-in" in text:
                _say(f"  {status:8}{_printable(text[:300]).rstrip(': ')}")
        if self._verbose and "failed" in counts:
            for line in result.tail.splitlines():
                _say(f"  | {_printable(line)}")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _rows_of(result: JobResult) -> list[tuple[str, str]]:
    """A status and a text for each check that a job reported, and for its end if that matters."""
    rows = []
    for text in result.reported:
        with suppress(ValueError, LookupError, TypeError):
            line = json.loads(text)
            rows.append((str(line["status"]), f"{line['name']}: {line.get('detail', '')}"))
    if result.stopped_after:
        rows.append(("failed", f"It was stopped after {result.stopped_after:g} s."))
    elif not result.ok or not result.reported:
        status = {0: "passed", SKIPPED: "not-run"}.get(result.returncode, "failed")
        last_line = result.tail.strip().rpartition("\n")[2]
        rows.append((status, last_line or f"It exited with {result.returncode}."))
    return rows
