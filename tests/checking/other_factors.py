"""A check for a real jax: factors with other signs or phases must pass the comparison too."""

import os
import sys
from types import SimpleNamespace

import jax
import numpy as np

sys.path.insert(0, os.environ["PROBES"])
from conformance_cases import Case
from conformance_comparison import Result, Rule, difference


def qr(matrix, phases):
    q, r = jax.lax.linalg.qr(matrix, full_matrices=False)
    return q * phases, phases.conj()[:, None] * r


def svd(matrix, phases):
    u, s, vh = jax.lax.linalg.svd(matrix, full_matrices=False)
    return s, u * phases, phases.conj()[:, None] * vh


def eigh(matrix, phases):
    v, w = jax.lax.linalg.eigh(matrix, symmetrize_input=False)  # As in upstream's cases.
    return v * phases, w


def results(factorise, phases):
    def arguments(random):
        real, imaginary = random.normal(size=(2, 4, 4))
        matrix = (real + 1j * imaginary if np.iscomplexobj(phases) else real).astype(phases.dtype)
        return [matrix + matrix.conj().T]

    harness = SimpleNamespace(
        group_name=factorise.__name__,
        params={},
        dyn_args_maker=arguments,
        dyn_fun=lambda matrix: factorise(matrix, phases),
    )
    case = Case("any", harness)
    return list(map(Result.of, jax.jit(case.program(case.aspects))(*case.arguments)))


for factorise in (qr, svd, eigh):
    for phases in (np.float32([1, -1, -1, 1]), np.complex64([1, -1, 1j, -1j])):
        found, expected = results(factorise, phases), results(factorise, np.ones_like(phases))
        problem = difference(found, expected, [], Rule(tolerance=1e-3, sums=True))
        assert not problem, f"{factorise.__name__} of {phases.dtype} {problem}"
