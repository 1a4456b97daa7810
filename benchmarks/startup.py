"""Commands that should answer at once."""

import sys

from benchmarks.timing import JAXBUILD, cost, row


def measure(scratch):
    pip = cost([sys.executable, "-m", "pip", "--help"], runs=9).seconds
    return [
        row(f"`jaxbuild {word}`", cost([JAXBUILD, word], runs=9).seconds, pip, "`pip --help`")
        for word in ("--help", "list")
    ]
