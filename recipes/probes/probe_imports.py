"""Import each module that is to be reported, and exit with 1 if any fails.

Variables named JAXBUILD_STOCK_* give wheels. Those are unpacked, and hide the installed packages.
"""

from __future__ import annotations

import importlib
import os
import sys
import zipfile
from pathlib import Path

from protocol import ORDER, describe, report


def imports(module: str) -> bool:
    try:
        importlib.import_module(module)
    except (Exception, SystemExit) as error:
        report(module, "failed", describe(error), error_kind=type(error).__name__)
        return False
    report(module, "passed", "")
    return True


if __name__ == "__main__":
    for wheel in [path for name, path in os.environ.items() if name.startswith("JAXBUILD_STOCK_")]:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall("unpacked")
    # This replaces the folder of the probes, whose names could hide a module.
    sys.path[0] = str(Path("unpacked").resolve())
    outcomes = [imports(module) for module in ORDER["reports"]]
    sys.exit(0 if all(outcomes) else 1)
