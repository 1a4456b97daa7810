"""Runs the cases that probe_numerics.py names on its input, and compares them with the judge."""

from __future__ import annotations

import json
import sys
import warnings

from protocol import ORDER, say
from startup import start
from windows_dlls import stand_in_for
from workers import ANSWER


def main() -> None:
    stand_in_for(ORDER.get("driver_stand_ins", {}))
    device = start(ORDER["backend"])
    if not device:
        sys.exit(1)
    warnings.simplefilter("ignore")
    from numerics_cases import all_cases
    from numerics_trials import Bench

    cases, bench = all_cases(), Bench(device, device.platform)
    where = "the CPU" if device.platform == "cpu" else device.device_kind
    say(ANSWER, {"target": f"on {where}"})
    for line in sys.stdin:
        say(ANSWER, bench.run([cases[name] for name in json.loads(line)["cases"]]))


if __name__ == "__main__":
    main()
