"""Bringing the checks that earlier releases stored to today's form, as they are read."""

import re
from typing import Any

_KIND_IN_NAME = re.compile(r"audit(?=-)|patch(?=:)|(install|build|require)$")
_PASSED_ON_STOCK = "It passes on the stock wheels"
_NOT_INSTALLED = "It does not install"
# Those releases never asked whether the machine was fit, so these prove nothing about the wheels.
_UNFIT_MACHINE = re.compile(
    r"backend does not start|jax does not start on|Unable to initialize backend|CUDA_ERROR_"
    r"|failed to map segment|No space left|quota exceeded|Too many open files"
    r"|pthread_create|can't start new thread|Resource temporarily unavailable"
    r"|MemoryError|Cannot allocate memory|RESOURCE_EXHAUSTED|It crashed: Killed"
    r"|was not found in the package"
)


def migrate_check(check: dict[str, Any]) -> dict[str, Any]:
    check = dict(check)
    if "kind" not in check:
        found = _KIND_IN_NAME.match(str(check.get("name")))
        check["kind"] = found[0] if found else "probe"
    if check.get("status") == "failed" and not check.get("blame"):
        check["blame"] = _blame_for(check["kind"], str(check.get("detail")))
    if check["kind"] == "unrelated":
        check["kind"] = "user"
    return check


def _blame_for(kind: object, detail: str) -> str:
    if kind in ("require", "build") or _UNFIT_MACHINE.search(detail):
        return "machine"
    if kind not in ("user", "unrelated"):
        return "wheels"
    was_compared = _PASSED_ON_STOCK in detail and _NOT_INSTALLED not in detail
    return "wheels" if was_compared else "test"
