"""Run the reproducers of known bugs, all in this process. A check passes if its bug is absent."""

from __future__ import annotations

import importlib
import json
import warnings
from pathlib import Path
from typing import Any

from protocol import ORDER, describe, report
from shared_bytecode import share_bytecode


def find(name: str, suffix: str = "") -> Any:
    module = importlib.import_module(f"reproducers.{ORDER['groups'][name]}".replace("-", "_"))
    return getattr(module, name.replace("-", "_") + suffix)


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
    main()
