"""Importing jax so that a plugin's complaint, or a missing library, becomes a failure."""

from __future__ import annotations

import importlib
import logging
import re
import traceback
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from protocol import ORDER, Failed, describe, report

if TYPE_CHECKING:
    import jax

_MISMATCH = re.compile(r"not compatible with the installed jaxlib|PJRT API version", re.IGNORECASE)


class _Complaints(logging.Handler):
    """jax only logs it when a plugin does not load."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info and record.exc_info[1]
        self.texts.append(record.getMessage() + (f": {describe(cause)}" if cause else ""))


_COMPLAINTS = _Complaints()


def complaints() -> list[str]:
    """The first thing that jax logged, if any: the rest usually follows from it."""
    return _COMPLAINTS.texts[:1]


def start(backend: str) -> jax.Device | None:
    """Import jax and force `backend`, or fail every check and return None."""
    for name in ("jax", "jax_plugins"):
        logging.getLogger(name).addHandler(_COMPLAINTS)
    try:
        return _first_device(backend)
    except Exception as error:
        detail = " ".join([describe(error), *_place_of(error), *complaints()])
        first, *rest = ORDER["reports"]
        report(first, "failed", detail)
        for name in rest:
            report(name, "failed", f"jax does not start on {backend}: see {first}.")
        return None


def _place_of(error: Exception) -> list[str]:
    """The last frame in an installed package other than ours or NumPy, which raises for others."""
    places = (
        re.search(
            r"(site|dist)-packages[/\\](?!numpy\b|jaxbuild\b).+", f"{frame.filename}:{frame.lineno}"
        )
        for frame in traceback.extract_tb(error.__traceback__)
    )
    return [f"(raised in {place[0]})" for place in places if place][-1:]


def _first_device(backend: str) -> jax.Device:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import jax

        with suppress(AttributeError):  # jax has this option from 0.2.22.
            jax.config.update("jax_platforms", backend)
        try:
            device = jax.devices()[0]
        except Exception as error:
            raise Failed(f"the {backend} backend does not start: {describe(error)}") from error
    for text in [str(warning.message) for warning in caught] + _COMPLAINTS.texts:
        if _MISMATCH.search(text):
            raise Failed(text)
    # No other backend was started, and a GPU's need not have the name that it is asked for by.
    if device.platform == "cpu" and backend != "cpu":
        raise Failed(f"jax fell back to {device.platform}, though {backend} was asked for")
    return device


def check_imports() -> str:
    for module in ORDER["imports"]:
        importlib.import_module(module)
    return ", ".join(ORDER["imports"])
