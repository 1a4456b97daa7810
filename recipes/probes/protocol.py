"""How a probe hears from jaxbuild, and answers it. The recipe reference has the format."""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypedDict


class Contract(TypedDict, total=False):
    """What a library call requires of its operands."""

    call: str
    operands: list[str]
    at_least: dict[str, int]
    column_major: list[int]


class Options(TypedDict, total=False):
    """What a recipe may give to the probes in this folder. options.toml describes each."""

    after_compiling: list[str]
    architectures: list[str]
    backend: str
    buffers: list[str]
    bytecode: str
    contracts: list[Contract]
    controls: bool
    cross_lowering: bool
    dlls: list[str]
    driver: str
    driver_stand_ins: dict[str, list[str]]
    flags: list[str]
    gpu_limits: str
    groups: dict[str, str]
    imports: list[str]
    needs_device: list[str]
    platform: str
    plugin: str
    skip_reason: str
    software_devices: list[str]
    tolerance: float
    topologies: list[str]
    uniform: list[float]
    workspace_stand_in: bool


class Order(Options):
    """The options, and what jaxbuild tells every probe."""

    schema: int
    reports: list[str]
    leave_out: list[str]
    device: bool
    emulated: bool
    lacks: list[str]
    # Only for the check `libraries`.
    files: list[str]
    chosen: dict[str, str] | None


MARK = "jaxbuild-check "
ORDER: Order = json.loads(os.environ["JAXBUILD_PROBE"])

# jax makes many objects that stay, and looking for garbage among them slows every probe.
gc.set_threshold(100_000)
atexit.register(gc.freeze)


class Failed(Exception):
    """A check has failed, and the message says all that there is to say."""


class NotRun(Exception):
    """A check cannot run here."""


def say(mark: str, message: dict[str, Any]) -> None:
    # One write, on a line of its own: native libraries print to the same pipe.
    sys.stdout.write(f"\n{mark}{json.dumps(message)}\n")
    sys.stdout.flush()


def report(name: str, status: str, detail: str, **more: str) -> None:
    say(MARK, {"name": name, "status": status, "detail": detail, **more})


def describe(error: BaseException) -> str:
    text = " ".join(str(error).split())
    ours = isinstance(error, (Failed, NotRun))
    most = 900 if ours else 400
    text = text if len(text) <= most else text[:most] + "..."
    return text if ours else f"{type(error).__name__}: {text}"


def run_check(
    name: str, work: Callable[[], str | tuple[str, str]], evidence: str = "hardware"
) -> None:
    """`work` returns a detail, or a detail and an evidence of its own."""
    try:
        result = work()
    except NotRun as error:
        report(name, "not-run", describe(error))
    except Exception as error:
        if error.__cause__ or not isinstance(error, Failed):
            traceback.print_exc()  # For the log.
        report(name, "failed", describe(error), evidence=evidence)
    else:
        detail, evidence = result if isinstance(result, tuple) else (result, evidence)
        report(name, "passed", detail, evidence=evidence)
