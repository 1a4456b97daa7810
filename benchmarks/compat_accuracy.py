"""`compat` beside real imports, for ten libraries on five releases of jax.

Each library is imported on each release. A miss is a failure in the library's own code, at a line
that `compat` does not name. A false alarm is a line that `compat` says fails on import, in a file
that was imported, or any name that it says is missing and that the release has.
"""

import json
import subprocess
import sys
from collections import Counter

from uv import find_uv_bin

from benchmarks.timing import JAXBUILD, row

RELEASES = ("0.4.30", "0.4.38", "0.6.2", "0.8.2", "0.10.2")
LIBRARIES = {
    "chex==0.1.86": "chex",
    "dm-haiku==0.0.12": "haiku",
    "e3nn-jax==0.20.7": "e3nn_jax",
    "equinox==0.11.4": "equinox",
    "flax==0.8.5": "flax.linen",
    "jaxopt==0.8.3": "jaxopt",
    "numpyro==0.19.0": "numpyro",
    "optax==0.2.2": "optax",
    "orbax-checkpoint==0.11.13": "orbax.checkpoint",
    "tensorflow-probability==0.25.0": "tensorflow_probability.substrates.jax.distributions",
}
# All that they import besides jax and each other. jmp and jaxtyping are installed like libraries,
# without their requirements, so that they cannot move jax.
NEEDED = """
    absl-py attrs cloudpickle decorator dm-tree etils[epath,epy] gast humanize msgpack
    multipledispatch nest-asyncio protobuf pyyaml rich setuptools simplejson six sympy tabulate
    tensorstore toolz tqdm typeguard==2.13.3 typing-extensions
"""
ALSO = ("jmp==0.0.4", "jaxtyping==0.2.28")

IMPORT = """
import importlib, json, re, sys, traceback
failure = None
try:
    importlib.import_module(sys.argv[1])
except Exception as error:
    frames = traceback.extract_tb(error.__traceback__)
    in_a_library = re.compile("site-packages/(?!jax/|jaxlib/)").search
    last = [each for each in frames if in_a_library(each.filename)][-1]
    failure = [last.filename, last.lineno, last.end_lineno, repr(error)[:200]]
files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
print(json.dumps([failure, [file for file in files if isinstance(file, str)]]))
"""
HAS = """
import inspect, json, pkgutil, sys
def has(name):
    name, _, keyword = name.removesuffix("=)").partition("(")
    try:
        value = pkgutil.resolve_name(name)
        return not keyword or keyword in inspect.signature(value).parameters
    except (ImportError, AttributeError):
        return False
print(json.dumps([name for name in sys.argv[1:] if has(name)]))
"""


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def install(folder, release):
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    pip = [*uv, "pip", "install", "--python", folder]
    subprocess.run([*pip, f"jax=={release}", "numpy<2.3", *NEEDED.split()], check=True)
    subprocess.run([*pip, "--no-deps", *LIBRARIES, *ALSO], check=True)


def compare(folder):
    """How often each outcome was seen. Those that are wrong are also printed."""
    python = folder / "bin" / "python"
    problems = output_of(JAXBUILD, "compat", "--env", folder, "--json")["problems"]
    names = sorted({problem["name"] for problem in problems})
    seen = Counter(names=len(names))
    wrong = [("false alarms", name) for name in output_of(python, "-c", HAS, *names)]
    for requirement, module in LIBRARIES.items():
        failure, files = output_of(python, "-W", "ignore", "-c", IMPORT, module)
        own = [each for each in problems if requirement.startswith(f"{each['package']}==")]
        fatal = [(each["file"], each["line"]) for each in own if each["on_import"]]
        wrong += [("false alarms", place) for place in fatal if place[0] in files]
        if not failure:
            seen["imports"] += 1
            if fatal:
                wrong.append(("named only files that were not imported", fatal[0]))
            continue
        file, first, last, _ = failure
        named = [each for each in problems if each["on_import"] and each["file"] == file]
        if any(first <= each["line"] <= last for each in named):
            seen["found"] += 1
        else:
            wrong.append(("misses", (module, *failure)))
    for kind, detail in wrong:
        seen[kind] += 1
        print(f"jax {folder.name}: {kind}: {detail}", file=sys.stderr)
    return seen


def measure(scratch):
    seen = Counter()
    for release in RELEASES:
        install(scratch / release, release)
        seen += compare(scratch / release)
    failures = seen["found"] + seen["misses"]
    unused = seen["named only files that were not imported"]
    return [
        row("Failed imports whose line it names", seen["found"], failures, "Real failures", ""),
        row("Clean imports that it passes", seen["imports"] - unused, seen["imports"], "Real", ""),
        row("Its false alarms", seen["false alarms"], seen["names"], "Names reported", ""),
    ]
