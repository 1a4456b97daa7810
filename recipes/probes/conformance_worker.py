"""Runs the conformance cases that probe_conformance.py names on its input, one at a time."""

from __future__ import annotations

import gc
import json
import re
import sys
import warnings
from typing import TYPE_CHECKING, Any

from probe_conformance import SUITE, expected_file
from protocol import ORDER, NotRun, describe, say
from startup import start
from windows_dlls import stand_in_for
from workers import ANSWER

if TYPE_CHECKING:
    from conformance_cases import Case
    from conformance_targets import Target

_REFUSALS = (NotImplementedError, TypeError, ValueError, AssertionError)
_XLA_STATUS = re.compile(r"([A-Z_]{4,}): ")


class Trial:
    """One case on one target: what each aspect gave, and what went wrong."""

    def __init__(self, case: Case, target: Target) -> None:
        self.case, self.target = case, target
        self.evidence: dict[str, str] = {}
        self.results: dict[str, list[Any]] = {}
        self.errors: dict[str, Exception] = {}

    def run(self, aspects: list[str]) -> None:
        """All aspects compile as one program. If that fails, each is tried alone."""
        from conformance_comparison import Result

        try:
            run = self.target.run(self.case.program(aspects), self.case.arguments)
        except Exception as error:
            for aspect in aspects if len(aspects) > 1 else ():
                self.run([aspect])
            if not self.errors or len(aspects) == 1:
                self.errors[aspects[-1]] = error
            return
        self.evidence.update(dict.fromkeys(aspects, run.evidence))
        if run.results is not None:
            self.results.update(self.case.split(aspects, [Result.of(r) for r in run.results]))

    def problems(self, expected: dict[str, list[Any]]) -> list[dict[str, str]]:
        from conformance_comparison import Result, difference, inconsistency, rule_for, with_terms

        case, results = self.case, self.results
        rule = rule_for(case.name, SUITE["comparisons"])
        inputs = [Result.of(array) for array in case.inputs]
        dtypes = [result.dtype for result in inputs]
        found: list[tuple[str, str, str | None]] = [
            (aspect, "error", describe(error))
            for aspect, error in self.errors.items()
            if not isinstance(error, NotRun)
        ]
        for aspect, given in results.items():
            how = difference(given, expected[aspect], dtypes, with_terms(rule, aspect, inputs))
            found.append((aspect, "differs", how))
        if rule.linear and "derivative" in results and "transpose" in results:
            tangents = [Result.of(array) for array in case.tangents]
            cotangents = [Result.of(array) for array in case.cotangents]
            how = inconsistency(
                tangents, results["derivative"], cotangents, results["transpose"], rule
            )
            found.append(("transpose", "inconsistent", how))
        return [{"aspect": a, "kind": kind, "detail": how} for a, kind, how in found if how]


def is_refusal(error: Exception) -> bool:
    """Whether jax rejects the program. Any other error, such as a lack of memory, may pass."""
    status = _XLA_STATUS.match(str(error))
    if status:
        return status[1] in ("UNIMPLEMENTED", "INVALID_ARGUMENT")
    return isinstance(error, _REFUSALS)


def record(name: str, harness: Any, target: Target) -> dict[str, Any]:
    """Save what the stock wheels give. A derivative that jax does not define is left out."""
    from conformance_cases import Case
    from conformance_comparison import save_expected

    try:
        trial = Trial(Case(name, harness), target)
        trial.run(list(trial.case.aspects))
    except Exception as error:  # With no value saved, the case is skipped, and counted as such.
        save_expected(expected_file(name), {}, final=is_refusal(error))
        return {}
    errors = [error for aspect, error in trial.errors.items() if aspect not in trial.results]
    save_expected(expected_file(name), trial.results, final=all(map(is_refusal, errors)))
    return {}


def failure(detail: str) -> dict[str, Any]:
    return {"problems": [{"aspect": "value", "kind": "error", "detail": detail}]}


def check(name: str, harness: Any, target: Target) -> dict[str, Any]:
    from conformance_cases import Case
    from conformance_comparison import load_expected

    path = expected_file(name)
    expected = load_expected(path) if path.exists() else None
    if harness is None:
        return {"skipped": "the wheels under test do not have it"}
    if not expected:
        return {"skipped": "upstream's CPU wheels give no value for it"}
    try:
        trial = Trial(Case(name, harness), target)
    except Exception as error:
        return failure(describe(error))
    trial.run(list(expected))
    problems = trial.problems(expected)
    if not trial.evidence and not problems:
        return {"skipped": describe(next(iter(trial.errors.values())))}
    return {"evidence": trial.evidence, "problems": problems}


def main() -> None:
    stand_in_for(ORDER.get("driver_stand_ins", {}))
    device = start(ORDER.get("backend", "cpu"))
    if not device:
        sys.exit(1)
    warnings.simplefilter("ignore")
    from conformance_cases import list_cases, load_harnesses
    from conformance_targets import TARGETS

    if SUITE["target"] not in TARGETS:
        sys.exit(f"the cases cannot use the settings of {SUITE['target']}")
    harnesses = load_harnesses()
    operations = {name.partition("/")[0] for name in harnesses}
    target = TARGETS[SUITE["target"]](device)
    gc.freeze()  # Otherwise each collection walks through thousands of cases.
    say(ANSWER, {"target": target.description})
    for line in sys.stdin:
        request = json.loads(line)
        if "list" in request:
            say(ANSWER, {"cases": list_cases(harnesses)})
        elif request["case"].partition("/")[0] not in operations:
            # Single cases may be named differently on another system, but no operation is.
            say(ANSWER, failure("the wheels under test have no case of this operation"))
        else:
            work = record if SUITE["record"] else check
            say(ANSWER, work(request["case"], harnesses.get(request["case"]), target))


if __name__ == "__main__":
    main()
