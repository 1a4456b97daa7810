"""The far end of --via: take a kit from stdin, run it, send the results back, and clean up.

This text is sent to whatever Python is there, so it needs only Python 3.6's standard library.
"""

import base64
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path

MARK = "jaxbuild-via "
SECONDS_BETWEEN_SIGNS = 5
_ONE_WRITER = threading.Lock()


def say(text: str) -> None:
    with _ONE_WRITER, suppress(OSError):
        os.write(1, f"\n{MARK}{text}\n".encode())


def show_life() -> None:
    while True:
        time.sleep(SECONDS_BETWEEN_SIGNS)
        say("alive")


def receive(folder: Path) -> None:
    """Each file follows a line with its name and size. An empty line ends the kit."""
    for header in iter(sys.stdin.buffer.readline, b"\n"):
        name, size = json.loads(header.decode())
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            while size:
                piece = sys.stdin.buffer.read(min(size, 1 << 20))
                if not piece:
                    raise EOFError("The kit was not transferred completely.")
                size -= file.write(piece)


def python_for(kit: Path) -> str:
    """This one, unless PATH has another that is of the kit's version."""
    wanted = json.loads(kit.read_text(encoding="utf-8"))["python"]
    if wanted == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    return shutil.which(f"python{wanted}") or sys.executable


def run(folder: Path) -> int:
    command = [python_for(folder / "kit.json"), str(folder / "run.py"), "--sent"]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def stop_when_the_connection_ends() -> None:
        with suppress(OSError):
            os.read(0, 1)
        process.terminate()

    threading.Thread(target=stop_when_the_connection_ends, daemon=True).start()
    try:
        return process.wait()
    finally:
        process.terminate()
        process.wait()


def serve() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say("ready")
    try:
        code, packed = receive_and_run()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        say("full")
        return 0
    for line in packed.decode().split():  # srun, for one, breaks long lines.
        say(f"results {line}")
    say(f"done {code}")
    return 0


def receive_and_run() -> "tuple[int, bytes]":
    folder = Path(tempfile.mkdtemp(prefix="jaxbuild-kit-"))
    try:
        threading.Thread(target=show_life, daemon=True).start()
        receive(folder)
        code = run(folder)
        results = folder / "results.json"
        if not results.exists():
            return code, b""
        return code, base64.encodebytes(zlib.compress(results.read_bytes()))
    finally:
        shutil.rmtree(str(folder), ignore_errors=True)


if __name__ == "__main__":
    try:
        os._exit(serve())
    except BaseException as error:
        with suppress(OSError):
            os.write(2, f"{type(error).__name__}: {error}\n".encode())
        os._exit(1)  # Otherwise the interactive interpreter would read on.
