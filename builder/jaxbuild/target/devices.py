"""What a machine really is, and keeping a device's library off the network if it is absent.

Every kit has a copy of this module, so it needs only Python 3.8's standard library.
"""

from __future__ import annotations

import ctypes
import glob
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxbuild.support.errors import MachineLacks

KERNEL_ARCH = Path("/proc/sys/kernel/arch")
ALLOW_NAMESPACES = (
    "Run as root or allow user namespaces, with util-linux's `unshare` on PATH. From Ubuntu 24.04 "
    "that takes `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
)
PCI_DEVICES = Path("/sys/bus/pci/devices")


# The first needs root, and the second needs user namespaces.
_UNSHARE_OPTIONS = (("--net",), ("--map-root-user", "--net"))
_DRIVER_TIMEOUT = 180  # A large machine that has no persistence daemon starts its GPUs slowly.
_ASK_DRIVER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from jaxbuild.target.devices import answer_for_driver; answer_for_driver(sys.argv[2])"
)
_ANSWER = re.compile(rb"^jaxbuild-driver (.*)", re.MULTILINE)
_MEMORY_FOR_A_CHECK = 256 << 20
_COMPUTE_CAPABILITY = (75, 76)  # The attributes for its major and its minor number.


@dataclass(frozen=True)
class Enclosure:
    command: tuple[str, ...] = ()
    """The words before a command. Empty if nothing needs to be enclosed."""
    env: Mapping[str, str] = field(default_factory=dict)


class CannotRun(MachineLacks):
    """This machine cannot run the wheels. The smoke stage reports that as `not-run`."""


def is_present(device: Mapping[str, Any]) -> bool:
    """`device` is a recipe's [checks.device] table."""
    if _is_hidden(device):
        return False
    if any(glob.glob(pattern) for pattern in device["paths"]):  # noqa: PTH207 (absolute patterns)
        return True
    identifiers = {text.lower() for text in device["pci"]}
    if identifiers and identifiers & _pci_identifiers():
        return True
    return output_of(device["command"]) is not None


def has_usable(device: Mapping[str, Any]) -> bool:
    """Whether the device is present. Raises MachineLacks if the wheels cannot run on this one."""
    if _is_hidden(device):
        return False
    answer = _ask_driver(device["driver"]) if device["driver"] else None
    is_counted = answer is not None and answer.count > 0
    if not is_counted and not is_present(device):
        return False
    if answer:
        _require_good_answer(device, answer)
    models = unsupported_models(device)
    if models:
        raise MachineLacks(
            f"These wheels have no code for this machine's {device['name']}: {'; '.join(models)}.",
            _with_advice_to_hide(device, device["otherwise"]),
        )
    for variable, pattern in device["too_old_if"].items():
        if re.search(pattern, os.environ.get(variable, "")):
            raise MachineLacks(
                f"These wheels would use the toolkit that {variable} names in place of their own, "
                f"and it is too old for the {device['name']}: {os.environ[variable]}.",
                f"Unset {variable}, both now and whenever you use these wheels.",
            )
    return True


def seems_present(device: Mapping[str, Any]) -> bool:
    """A quick look that does not start the driver. Under WSL2, only its library shows."""
    libraries = [Path(name) for name in (device["driver"] or {}).get("libraries", ())]
    has_library = any(path.is_absolute() and path.exists() for path in libraries)
    return has_library or is_present(device)


def describe(device: Mapping[str, Any], functions: Mapping[str, str]) -> Answer | None:
    """What the driver says of a device that is present, however old or busy that is.

    `functions` are those that give a GPU's `name` and an `attribute`. Raises MachineLacks if the
    driver does not work.
    """
    if _is_hidden(device):
        return None
    if not device["driver"]:
        return Answer() if is_present(device) else None
    driver = {**device["driver"], "least_version": 0}
    driver["functions"] = {**driver["functions"], **functions, "make_context": ""}
    answer = _ask_driver(driver)
    if not answer.count and not is_present(device):
        return None
    _require_good_answer({**device, "driver": driver}, answer)
    return answer


def require_still_usable(device: Mapping[str, Any]) -> None:
    """For a failed job: another process may have taken the device, or most of its memory."""
    if device["driver"]:
        _require_good_answer(device, _ask_driver(device["driver"], _MEMORY_FOR_A_CHECK))


def unsupported_models(device: Mapping[str, Any]) -> list[str]:
    """This machine's models of the device, if the wheels run on none of them.

    A driver that cannot name its models proves nothing, so the kernels then decide.
    """
    models = (output_of(device["models_command"]) or "").splitlines()
    if any(re.search(device["supported_models"], model) for model in models):
        return []
    return models


def is_newer_than(machine: Mapping[str, Any] | None) -> bool:
    """Whether a recipe has a [checks.machine] table, and this is not such a machine."""
    return machine is not None and output_of(machine["command"]) is None


def kept_flags(device: Mapping[str, Any]) -> dict[str, str]:
    """Of the user's variables, the flags that say where the device's tools are."""
    kept = {}
    for variable, flags in device["kept_flags"].items():
        names = "|".join(map(re.escape, flags))
        pattern = rf"""(?<!\S)(?:{names})=(?:"[^"]*"|'[^']*'|\S*)"""
        found = re.findall(pattern, os.environ.get(variable, ""))
        if found:
            kept[variable] = " ".join(found)
    return kept


def _is_hidden(device: Mapping[str, Any]) -> bool:
    return bool(device["hidden_by"]) and os.environ.get(device["hidden_by"]) in ("", "-1")


def _with_advice_to_hide(device: Mapping[str, Any], advice: str) -> str:
    if not device["hidden_by"]:
        return advice
    hiding = f"To make or test the set without using it, set {device['hidden_by']}=-1."
    return f"{advice}\n{hiding}".strip()


@dataclass
class Answer:
    """What a driver said. The questions stop at the first that goes wrong."""

    loaded: bool = True
    version: int | None = None
    count: int = 0
    problem: str = ""
    code: int | None = None
    gpus: list[list[str]] = field(default_factory=list)
    """Each one's model and architecture, if those were asked for."""


def _require_good_answer(device: Mapping[str, Any], answer: Answer) -> None:
    driver = device["driver"]
    if not answer.loaded:
        if driver["if_missing"] is None:
            return
        problem, advice = answer.problem, driver["if_missing"]
    elif answer.version is not None and answer.version < driver["least_version"]:
        problem = (
            f"its driver has the version number {answer.version}, "
            f"and these wheels need {driver['least_version']}"
        )
        advice = driver["if_too_old"]
    elif answer.problem:
        usual = driver["if_error"].get("other", "Check that the driver works.")
        problem, advice = answer.problem, driver["if_error"].get(str(answer.code), usual)
    elif not answer.count:
        problem, advice = "its driver shows no device to this process", driver["if_no_device"]
    else:
        return
    raise MachineLacks(
        f"This machine's {device['name']} cannot be used: {problem}.",
        _with_advice_to_hide(device, advice),
    )


def _ask_driver(driver: Mapping[str, Any], memory: int = 0) -> Answer:
    """In a child process, since a driver can crash or hang, and a context holds the device."""
    package_parent = Path(__file__).parents[2]
    question = json.dumps([driver, memory])
    command = [sys.executable, "-I", "-S", "-B", "-c", _ASK_DRIVER, str(package_parent), question]
    try:
        finished = subprocess.run(command, input=b"", capture_output=True, timeout=_DRIVER_TIMEOUT)
    except subprocess.TimeoutExpired:
        return Answer(problem=f"its driver did not answer in {_DRIVER_TIMEOUT} seconds")
    said = _ANSWER.search(finished.stdout)
    if not said:
        return Answer(problem=f"a process that used its driver ended with {finished.returncode}")
    return Answer(**json.loads(said[1]))


def answer_for_driver(question: str) -> None:
    """The child's side of `_ask_driver`."""
    driver, memory = json.loads(question)
    answer = Answer()
    try:
        library = _first_that_loads(driver["libraries"])
        _try_driver(library, driver["functions"], memory, answer)
    except OSError as error:
        answer = Answer(loaded=False, problem=f"its driver's library does not load ({error})")
    except AttributeError as error:
        answer.problem = f"its driver lacks a function ({error})"
    os.write(1, f"\njaxbuild-driver {json.dumps(vars(answer))}\n".encode())


def _first_that_loads(names: Sequence[str]) -> ctypes.CDLL:
    errors = []
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            errors.append(error)
    raise errors[0]


def _try_driver(
    library: ctypes.CDLL, functions: Mapping[str, str], memory: int, answer: Answer
) -> None:
    def call(role: str, *arguments: object) -> bool:
        code = getattr(library, functions[role])(*arguments)
        answer.code = code
        answer.problem = f"{functions[role]} gives error {code}" if code else ""
        return not code

    version, count = ctypes.c_int(), ctypes.c_int()
    if call("version", ctypes.byref(version)):
        answer.version = version.value
    if not call("start", 0) or not call("count", ctypes.byref(count)):
        return
    answer.count = count.value
    for device in range(answer.count if "attribute" in functions else 0):
        name, numbers = ctypes.create_string_buffer(256), (ctypes.c_int(), ctypes.c_int())
        if not call("name", name, len(name), device):
            return
        for index, attribute in enumerate(_COMPUTE_CAPABILITY):
            if not call("attribute", ctypes.byref(numbers[index]), attribute, device):
                return
        architecture = f"sm_{numbers[0].value}{numbers[1].value}"
        answer.gpus.append([name.value.decode(errors="replace"), architecture])
    if not functions["make_context"]:
        return
    context, address = ctypes.c_void_p(), ctypes.c_void_p()
    for device in range(answer.count):  # One that can be used is enough.
        if call("make_context", ctypes.byref(context), device):
            if memory and call("use_context", context):
                call("allocate", ctypes.byref(address), ctypes.c_size_t(memory))
            return


def own_emulator() -> str:
    """The emulator that runs this process, if one does. It would pass for the real system."""
    emulator = ""
    if sys.platform == "win32":
        is_on_arm = os.getenv("PROCESSOR_IDENTIFIER", "").startswith("ARM")
        if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
            emulator = "Wine"
        elif is_on_arm and "(AMD64)" in sys.version:
            emulator = "x86-64 emulated on Windows on Arm"
    elif sys.platform == "darwin":
        if output_of(["/usr/sbin/sysctl", "-n", "sysctl.proc_translated"]) == "1":
            emulator = "Rosetta"
    else:
        with suppress(OSError):  # Linux has had this file since 6.1.
            real = KERNEL_ARCH.read_text(encoding="utf-8").strip()
            seen = os.uname().machine
            if seen != real:
                emulator = f"{seen} emulated on {real}"
    return emulator


def _pci_identifiers() -> set[str]:
    found = set()
    for slot in PCI_DEVICES.glob("*"):
        with suppress(OSError, ValueError):
            vendor = int((slot / "vendor").read_bytes(), 16)
            device = int((slot / "device").read_bytes(), 16)
            found.add(f"{vendor:04x}:{device:04x}")
    return found


def output_of(command: Sequence[str]) -> str | None:
    """None unless the command succeeds."""
    if command and shutil.which(command[0]):
        with suppress(OSError, subprocess.SubprocessError):
            finished = subprocess.run(
                command, input=b"", capture_output=True, timeout=60, check=True
            )
            return finished.stdout.decode(errors="replace").strip()
    return None


def enclosure_for(sites: Sequence[Path], isolation: Mapping[str, Any]) -> Enclosure:
    """What every process needs that imports from these folders.

    It goes by what is installed, so that no recipe or option can leave it out.
    """
    enclosed = []
    env: dict[str, str] = {}
    for module, rule in isolation.items():
        if _is_installed(module, sites) and not is_present(rule["device"]):
            enclosed.append((module, rule))
            env.update(rule["env"])
    if not enclosed:
        return Enclosure()
    command = namespace_command()
    if not command:
        module, rule = enclosed[0]
        raise CannotRun(
            f"With no {rule['device']['name']}, {module} runs only in an empty network namespace, "
            "and none can be made here.",
            ALLOW_NAMESPACES,
        )
    return Enclosure(command, env)


def _is_installed(module: str, sites: Sequence[Path]) -> bool:
    return any(list(site.glob(f"{module}*")) for site in sites)


def namespace_command() -> tuple[str, ...]:
    """The words that put a command in an empty network namespace; none if that cannot be done."""
    unshare = shutil.which("unshare")
    if not unshare:
        return ()
    for options in _UNSHARE_OPTIONS:
        command = (unshare, *options, "--")
        if output_of([*command, "true"]) is not None:
            return command
    return ()
