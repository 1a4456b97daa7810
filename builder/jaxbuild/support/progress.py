"""How library code says what it is doing, without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Advance = Callable[[int, int | None], None]
"""Called with how much is done so far, and the total if it is known."""


class Progress:
    """Says nothing. The command line passes a subclass that draws on stderr."""

    def note(self, text: str) -> None:
        """A line that stays."""

    def warn(self, text: str) -> None:
        """A line that the user should act on."""

    @contextmanager
    def task(self, title: str, unit: Literal["bytes", "items"] = "items") -> Iterator[Advance]:
        """Work in hand. Several threads may each have one."""
        yield lambda done, total: None
