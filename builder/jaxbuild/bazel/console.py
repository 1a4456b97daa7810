"""Progress and cache hits, read from what Bazel prints.

Bazel's event file has no more of either, and holds the whole environment, so none is asked for.
"""

import re
from collections import Counter

from jaxbuild.support.progress import Advance, Progress

# Some build scripts put a time and a level before each line.
_START = r"(?:^| - INFO - )"
_COUNTER = re.compile(_START + r"\[([\d,]+) / ([\d,]+)\]")
_SUMMARY = re.compile(_START + r"INFO: \d+ process(?:es)?: (\d.*)\.$")
_CACHE_TROUBLE = re.compile(r"WARNING: (?:(?:Reading from|Writing to) )?Remote Cache:")


class Console:
    """Takes the build's output, a line at a time."""

    def __init__(self, progress: Progress, advance: Advance) -> None:
        self._progress = progress
        self._advance = advance
        self._warned = False
        self.actions: Counter[str] = Counter()
        """By Bazel's word for how each was done, such as `remote cache hit` or `local`."""

    def read(self, line: str) -> None:
        if counter := _COUNTER.search(line):
            done, total = (int(number.replace(",", "")) for number in counter.groups())
            self._advance(done, total)
        elif summary := _SUMMARY.search(line):
            pairs = re.findall(r"(\d+) ([^,]+)", summary[1])
            # Internal actions, such as making a symlink, are neither run nor cached.
            counts = Counter({how: int(count) for count, how in pairs if how != "internal"})
            self.actions += counts
            self._progress.note(describe_actions(counts))
        elif not self._warned and _CACHE_TROUBLE.search(line):
            self._warned = True
            self._progress.warn("Bazel has trouble with the remote cache; the log says what.")


def describe_actions(actions: Counter[str]) -> str:
    total = actions.total()
    if not total:
        return "Bazel found everything up to date."
    hits = sum(count for how, count in actions.items() if how.endswith("cache hit"))
    detail = ", ".join(f"{count} {how}" for how, count in actions.most_common())
    return f"Bazel took {hits} of {total} actions ({hits / total:.0%}) from a cache: {detail}."
