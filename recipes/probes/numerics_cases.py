"""The cases of the check `numerics`: the tables in numerics/, and seeded programs.

A line of a table is `CALL`, `CALL -> JUDGE`, or either with `; WORDS` after it. An indented line
continues the one before it, and `[WORDS]` gives words to the lines below it.

CALL is a Python expression of the modules in MODULES and the arrays in numerics_inputs.py. jax
evaluates it under jit. NumPy and SciPy then evaluate it, or JUDGE if there is one, in 64 bits.
`{a|b}` makes a case for each choice, and the braces of JUDGE follow those of CALL in order.

Each word in VARIANTS adds a case. The other words are:
    tail        Small results must be right to their own size, not only to that of the others.
    rough       The problem is badly conditioned or solved by iteration, so more error is allowed.
    eager       The shape of the result depends on the values, so it runs without jit.
    alone       It is compiled as a program of its own.
    quick       The level `quick` always runs it.
    slow        It takes long to compile, so only `full` runs it.
    since=0.5   Earlier releases refuse these arguments. There is no need to say this of a function
                or a keyword that they lack.
"""

from __future__ import annotations

import ast
import hashlib
import random
import re
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

MODULES = {
    "jnp": ("jax.numpy", "numpy"),
    "lax": ("jax.lax", "numpy"),
    "nn": ("jax.nn", "scipy.special"),
    "fft": ("jax.scipy.fft", "scipy.fft"),
    "integrate": ("jax.scipy.integrate", "scipy.integrate"),
    "interpolate": ("jax.scipy.interpolate", "scipy.interpolate"),
    "linalg": ("jax.scipy.linalg", "scipy.linalg"),
    "ndimage": ("jax.scipy.ndimage", "scipy.ndimage"),
    "signal": ("jax.scipy.signal", "scipy.signal"),
    "sparse": ("jax.scipy.sparse.linalg", "scipy.sparse.linalg"),
    "special": ("jax.scipy.special", "scipy.special"),
    "stats": ("jax.scipy.stats", "scipy.stats"),
    "transform": ("jax.scipy.spatial.transform", "scipy.spatial.transform"),
    "vq": ("jax.scipy.cluster.vq", "scipy.cluster.vq"),
}
"""What each name means to jax, and to the judge."""

VARIANTS = ("grad", "vmap", "complex", "complex-grad", "float16", "bfloat16", "float64")
_WORDS = re.compile(r"tail|rough|eager|alone|quick|slow|since=\d+(\.\d+)+")
_CHOICES = re.compile(r"\{([^{}]*)\}")
_DOTTED = re.compile(rf"(?<![\w.])(?:{'|'.join(MODULES)})(?:\.\w+)+")
_QUICK_SHARE = 6  # `quick` has one case of each function, and one in this many of the others.

_PROGRAMS = 80
_STEPS = (
    "apply(r{width}x{width}, {row})",
    "apply(r{width}x{width}, {row})",
    "({row} * r{width})",
    "({row} + r{width})",
    "jnp.square({row})",
    "jnp.abs({row})",
    "jnp.sin({row})",
    "jnp.maximum({row}, 0.25)",
    "jnp.cumsum({row}, axis=-1)",
    "jnp.flip({row}, axis=-1)",
    "jnp.roll({row}, 1, axis=-1)",
)
_REDUCTIONS = ("sum", "sum", "mean", "max", "min", "linalg.norm")


class Case(NamedTuple):
    call: str
    judge: str
    variant: str = ""
    words: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.call}: {self.variant}" if self.variant else self.call

    @property
    def functions(self) -> list[str]:
        """The dotted names in the call. The first is the function that the case is about."""
        return _DOTTED.findall(self.call)

    @property
    def since(self) -> tuple[int, ...]:
        for word in self.words:
            if word.startswith("since="):
                return tuple(int(part) for part in word[len("since=") :].split("."))
        return ()

    def keywords(self) -> Iterator[tuple[str, str]]:
        """Each function of a module that is given a keyword, with that keyword."""
        for node in ast.walk(ast.parse(self.call)):
            if isinstance(node, ast.Call):
                function = ast.get_source_segment(self.call, node.func) or ""
                if _DOTTED.fullmatch(function):
                    yield from ((function, str(keyword.arg)) for keyword in node.keywords)


def is_sampled(name: str, share: int) -> bool:
    """By its name alone, so that a new case does not change which others are chosen."""
    return hashlib.sha256(name.encode()).digest()[0] % share == 0


def all_cases() -> dict[str, Case]:
    cases: list[Case] = []
    for table in sorted(Path(__file__).with_name("numerics").glob("*.txt")):
        cases += parse(table.read_text(encoding="utf-8"))
    cases += map(_program, range(_PROGRAMS))
    return {case.name: case for case in cases}


def quick_cases(cases: Iterable[Case]) -> Iterator[Case]:
    seen = set()
    for case in cases:
        is_new = case.functions[0] not in seen
        seen.add(case.functions[0])
        is_wanted = is_new or "quick" in case.words or is_sampled(case.name, _QUICK_SHARE)
        if is_wanted and "slow" not in case.words:
            yield case


def parse(table: str) -> Iterator[Case]:
    common: list[str] = []
    for line in re.sub(r"\n +", " ", table).splitlines():
        if line.startswith("["):
            common = line.strip("[]").split()
        elif line and not line.startswith("#"):
            expressions, _, own = line.partition(";")
            yield from _cases_of(expressions, [*common, *own.split()])


def _cases_of(expressions: str, given: list[str]) -> Iterator[Case]:
    variants = [word for word in given if word in VARIANTS]
    words = tuple(word for word in given if word not in VARIANTS)
    for word in words:
        if not _WORDS.fullmatch(word):
            raise ValueError(f"'{word}' is not a word of the tables: {expressions}")
    calls, _, judges = expressions.partition(" -> ")
    counts = [len(choices.split("|")) for choices in _CHOICES.findall(calls)]
    for picks in product(*map(range, counts)):
        plain = Case(_chosen(calls, picks), _chosen(judges or calls, picks), words=words)
        for variant in ("", *variants):
            yield plain._replace(variant=variant)


def _chosen(text: str, picks: tuple[int, ...]) -> str:
    remaining = iter(picks)
    return _CHOICES.sub(lambda found: found[1].split("|")[next(remaining)].strip(), text).strip()


def _program(seed: int) -> Case:
    """A few steps and a reduction on each row. A compiler splits such sizes into uneven parts."""
    draw = random.Random(seed).choice
    width = draw((2, 3, 3, 4, 5, 7))
    rows = 2 ** draw(range(5, 17)) + draw((0, 1, 37))
    row = "row"
    for _ in range(draw((1, 2, 3))):
        row = draw(_STEPS).format(width=width, row=row)
    call = f"vmap(lambda row: jnp.{draw(_REDUCTIONS)}({row}, axis=-1))(r{rows}x{width})"
    return Case(call, call, words=("alone",))
