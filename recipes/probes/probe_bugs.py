"""Run the reproducers of known bugs, all in this process. A check passes if its bug is absent."""

from __future__ import annotations

import importlib
import json
import warnings
from typing import Any

from bug_controls import fingerprints
from protocol import ORDER, describe, report
from reproducers import Wrong


def find(name: str, suffix: str = "") -> Any:
    module = importlib.import_module(f"reproducers.{ORDER['groups'][name]}".replace("-", "_"))
    return getattr(module, name.replace("-", "_") + suffix)


def reproduce(name: str) -> None:
    more = {}
    try:
        if ORDER.get("controls"):
            more["controls"] = json.dumps(fingerprints(find(name, "_controls")()))
        find(name)()
    except Wrong as wrong:
        report(name, "failed", str(wrong), error_kind="Wrong", **more)
    except Exception as error:
        report(name, "failed", describe(error), error_kind=type(error).__name__, **more)
    else:
        report(name, "passed", "the answer is right", **more)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for bug in ORDER["reports"]:
        reproduce(bug)
