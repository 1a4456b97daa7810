"""Run the reproducers of known bugs, all in this process. A check passes if its bug is absent."""

from __future__ import annotations

import importlib
import json
import warnings
from pathlib import Path
from typing import Any

from protocol import ORDER, describe, report
from shared_bytecode import share_bytecode


def reproducer_of(name: str) -> tuple[Any, Any]:
    """With the function that lists its controls. The bugs of one patch may share those."""
    module = importlib.import_module(f"reproducers.{ORDER['groups'][name]}".replace("-", "_"))
    function = name.replace("-", "_")
    return getattr(module, function), getattr(module, f"{function}_controls", list)


def main() -> None:
    warnings.simplefilter("ignore")
    if "bytecode" in ORDER:
        share_bytecode(Path(ORDER["bytecode"]))
    from bug_controls import fingerprints
    from reproducers import Wrong

    # After this line, a crash is that of a reproducer.
    report("import", "passed", "")
    for name in ORDER["reports"]:
        more = {}
        try:
            reproduce, controls = reproducer_of(name)
            if ORDER.get("controls"):
                more["controls"] = json.dumps(fingerprints(controls()))
            reproduce()
        except Wrong as wrong:
            report(name, "failed", str(wrong), error_kind="Wrong", **more)
        except Exception as error:
            report(name, "failed", describe(error), error_kind=type(error).__name__, **more)
        else:
            report(name, "passed", "the answer is right", **more)


if __name__ == "__main__":
    main()
