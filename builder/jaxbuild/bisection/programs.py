"""Whether the compiler is the cause, judged by what program_recorder.py saw in two runs."""

from collections.abc import Sequence

_REQUESTS = ("compile ", "run ")


def compiler_differs(good: Sequence[str], bad: Sequence[str]) -> bool:
    """Whether both releases asked the same of the compiler, and it answered differently.

    The same programs are not enough: Python code may have passed them other arguments, or
    failed between two of them. The bad run may have ended sooner.
    """
    asked, asked_by_good = _requests(bad), _requests(good)
    if not asked or asked != asked_by_good[: len(asked)]:
        return False
    got_no_answer = bad[-1].startswith(_REQUESTS)
    return got_no_answer or list(bad) != list(good[: len(bad)])


def _requests(events: Sequence[str]) -> list[str]:
    return [event for event in events if event.startswith(_REQUESTS)]
