"""Finding phrases in a log, however it was wrapped, quoted or coloured, at the speed of a disk."""

import re
from dataclasses import dataclass
from typing import Self

_SPACING = bytes([*range(33), *b"\"'`", *range(127, 256)])
# Colour codes and CI timestamps are made of these, so deleting them is enough to see through
# both, and is many times faster than parsing them.
_DECORATION = _SPACING + b"0123456789[;-.mAKTZ"


def squeezed(text: bytes) -> bytes:
    """Only the ASCII that is neither a space nor a quote."""
    return text.translate(None, _SPACING)


def sieved(text: bytes) -> bytes:
    """A rough form of raw log text, for `Phrase.may_be_in`."""
    return text.translate(None, _DECORATION)


@dataclass(frozen=True)
class Phrase:
    clues: tuple[bytes, ...]
    pattern: re.Pattern[bytes]
    """For squeezed text."""

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = [squeezed(part.encode()) for part in text.split("...")]
        pattern = re.compile(b".{0,160}?".join(map(re.escape, parts)))
        return cls(tuple(sorted(map(sieved, parts), key=len, reverse=True)), pattern)

    def may_be_in(self, rough: bytes) -> bool:
        return all(clue in rough for clue in self.clues)
