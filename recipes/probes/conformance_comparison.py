"""Expected values: their files, and how close a result must come to them. It needs only NumPy."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TOLERANCES = {
    "float64": 1e-12,
    "complex128": 1e-12,
    "float32": 1e-5,
    "complex64": 2e-5,
    "float16": 5e-3,
    "bfloat16": 4e-2,
}
"""Relative errors. Integers and booleans must be equal."""


class Result(NamedTuple):
    """An array in a type that NumPy can save, and the name of the type that it had."""

    dtype: str
    values: Any

    @classmethod
    def of(cls, array: Any) -> Result:
        array = np.asarray(array)
        name = array.dtype.name
        return cls(name, array.astype(np.float32) if name == "bfloat16" else array)


class Rule(NamedTuple):
    """How a case is compared. A recipe's `[checks.conformance.comparisons]` has the same keys."""

    tolerance: float = 0
    sums: bool = False
    may_differ: float = 0
    linear: bool = True
    terms: float = 0
    """How large the terms of a sum are, since they may cancel. A recipe does not give this."""


def rule_for(name: str, rules: Sequence[dict[str, Any]]) -> Rule:
    """All the rules that match a case, as one."""
    names = (name.partition("/")[0], name)
    found = [r for r in rules if any(fnmatchcase(n, glob) for n in names for glob in r["cases"])]
    return Rule(
        tolerance=max((rule["tolerance"] for rule in found), default=0),
        sums=any(rule["sums"] for rule in found),
        may_differ=max((rule["may_differ"] for rule in found), default=0),
        linear=all(rule["linear"] for rule in found),
    )


def with_terms(rule: Rule, aspect: str, inputs: Sequence[Result]) -> Rule:
    """Any transpose may add up its cotangents, which are near 1, as that of a broadcast does."""
    if aspect == "transpose":
        return rule._replace(terms=1)
    if not rule.sums:
        return rule
    largest = [np.abs(_widened(result.values)).max(initial=0) for result in inputs]
    return rule._replace(terms=min(1, max(largest, default=0)))


def tolerance_for(dtypes: Sequence[str], rule: Rule) -> float:
    """A result is no more exact than the least exact type that took part in it."""
    return max(rule.tolerance, *(TOLERANCES.get(dtype, 0) for dtype in dtypes))


def difference(
    found: Sequence[Result], expected: Sequence[Result], input_dtypes: Sequence[str], rule: Rule
) -> str | None:
    """How the results differ from the expected ones, or None if they are close enough."""
    if _signature(found) != _signature(expected):
        return f"gives {_signature(found)}, not {_signature(expected)}"
    for ours, theirs in zip(found, expected):
        if ours.dtype in TOLERANCES:
            tolerance = tolerance_for([ours.dtype, *input_dtypes], rule)
            wrong = ~_close(_widened(ours.values), _widened(theirs.values), tolerance, rule)
        else:
            wrong = np.asarray(ours.values != theirs.values)
        if wrong.sum() > rule.may_differ * wrong.size:
            first, right = ours.values[wrong][0], theirs.values[wrong][0]
            return f"gives {first!s}, not {right!s} ({wrong.sum()} of {wrong.size} elements differ)"
    return None


def _signature(results: Sequence[Result]) -> str:
    return ", ".join(f"{result.dtype}{list(result.values.shape)}" for result in results)


def _widened(values: Any) -> Any:
    return np.asarray(values, np.complex128 if np.iscomplexobj(values) else np.float64)


def _close(found: Any, expected: Any, tolerance: float, rule: Rule) -> Any:
    """An element near zero is measured against a typical element of its array."""
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = max((np.max if rule.sums else np.median)(sizes), rule.terms) if sizes.size else 1
    with np.errstate(all="ignore"):
        return np.asarray(np.isclose(found, expected, tolerance, tolerance * typical, True))


def inconsistency(
    tangents: Sequence[Result],
    derivatives: Sequence[Result],
    cotangents: Sequence[Result],
    transposes: Sequence[Result],
    rule: Rule,
) -> str | None:
    """Check that c . (J t) = (J' c) . t. This needs no expected value, so it tests upstream too."""
    with np.errstate(all="ignore"):
        forward, reverse = _products(cotangents, derivatives), _products(tangents, transposes)
    if not (np.isfinite(forward).all() and np.isfinite(reverse).all()):
        return None
    tolerance = tolerance_for([result.dtype for result in (*tangents, *cotangents)], rule)
    allowed = 2 * tolerance * (np.linalg.norm(forward) + np.linalg.norm(reverse))
    left, right = forward.sum().real, reverse.sum().real
    if abs(left - right) <= allowed:
        return None
    return f"is not the derivative's transpose: an inner product is {right:.6g}, not {left:.6g}"


def _products(left: Sequence[Result], right: Sequence[Result]) -> Any:
    pairs = zip(left, right)
    return np.concatenate([(_widened(a.values) * _widened(b.values)).ravel() for a, b in pairs])


def save_expected(path: Path, results: dict[str, list[Result]], *, final: bool) -> None:
    """Results that are not `final` serve this run, and the next run computes them again."""
    dtypes = {aspect: [result.dtype for result in part] for aspect, part in results.items()}
    arrays = {f"{a}{n}": r.values for a, part in results.items() for n, r in enumerate(part)}
    if final:
        arrays["final"] = np.array(True)
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    with draft.open("wb") as file:
        np.savez_compressed(file, dtypes=json.dumps(dtypes), **arrays)
    draft.replace(path)


def load_expected(path: Path) -> dict[str, list[Result]]:
    with np.load(path) as saved:
        return {
            aspect: [Result(dtype, saved[f"{aspect}{n}"]) for n, dtype in enumerate(dtypes)]
            for aspect, dtypes in json.loads(str(saved["dtypes"])).items()
        }
