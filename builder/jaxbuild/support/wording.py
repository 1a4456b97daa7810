"""Wording messages: short lists, suggestions, commands to copy, and text that stays text."""

import difflib
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# GitHub Actions obeys a line that starts with ::, and it and other CI services obey ##name[.
_CI_COMMAND = re.compile(r"^\s*:(?=:)|#(?=#\w*\[)", re.MULTILINE)


def inert(text: str) -> str:
    """Text that neither a terminal nor a CI service takes for a command. Lines are kept."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return _CI_COMMAND.sub(r"\g<0> ", text)


def some(names: Iterable[str], most: int = 3) -> str:
    """A list short enough for one line."""
    unique = list(dict.fromkeys(names))
    shown = ", ".join(unique[:most])
    if len(unique) > most:
        return f"{shown} and {len(unique) - most} more"
    return shown


def counted(number: int, noun: str) -> str:
    """For a noun whose plural ends in s."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def nearest(name: str, valid: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(name.lower(), sorted(valid), n=1, cutoff=0.5)
    return matches[0] if matches else None


def suggest(name: str, valid: Iterable[str]) -> str:
    """A remedy for a name that is not among the valid ones."""
    names = sorted(set(valid))
    if not names:
        return "There are none to choose from."
    match = nearest(name, names)
    if match:
        return f"Did you mean '{match}'?"
    return f"Choose from: {', '.join(names)}."


def quote(command: Sequence[str | Path], windows: bool = os.name == "nt") -> str:
    """The command as a person would type it in that system's shell."""
    words = [str(word) for word in command]
    if not windows:
        return shlex.join(words)
    return " ".join(_quote_for_windows(word) for word in words)


def _quote_for_windows(word: str) -> str:
    with_slashes = word.replace("\\", "/")  # A backslash needs no quotes there.
    needs_quotes = shlex.quote(with_slashes) != with_slashes
    return f'"{word}"' if needs_quotes else word
