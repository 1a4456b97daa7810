"""Measure jaxbuild beside its peers: python -m benchmarks [NAME]..."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = (
    *("startup", "repack", "sets", "conda", "smoke", "conformance"),
    *("patches", "bisection", "explain", "index", "bazel", "reduce_fusion", "env"),
    *("compat", "compat_accuracy"),
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(NAMES)}.")
print("| Work | jaxbuild | Compared with | Its result |\n|---|---|---|---|")
for name in sys.argv[1:] or NAMES:
    with tempfile.TemporaryDirectory() as scratch:
        for row in import_module(f"benchmarks.{name}").measure(Path(scratch)):
            digits = 2 if row["unit"] == "s" else 0
            ours, peer = (
                "" if row[key] is None else f"{row[key]:.{digits}f} {row['unit']}"
                for key in ("ours", "peer")
            )
            print(f"| {row['work']} | {ours} | {row.get('peer_name', '')} | {peer} |", flush=True)
