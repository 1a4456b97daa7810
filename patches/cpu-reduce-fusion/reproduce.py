"""Run four jitted reductions on the CPU, and compare them with NumPy.

Two of them can crash, so they run in a child process. The control runs them on small arrays.
"""

from __future__ import annotations

import multiprocessing
import sys
from contextlib import suppress
from typing import Any

# A segmentation fault, a bus error on Linux and on macOS, and Windows' access violation.
BAD_MEMORY_ACCESS = (-11, -7, -10, 0xC0000005)


def noise(*shape: int) -> Any:
    import numpy as np

    return np.random.default_rng(shape).standard_normal(shape, "f4")


def sums_of_coordinates(rows: int) -> tuple[Any, Any]:
    import jax

    matrix, vectors = noise(3, 3), noise(rows, 3)
    program = jax.vmap(lambda row: (jax.numpy.asarray(matrix) @ row).sum())
    return jax.jit(program)(vectors), (vectors @ matrix.T).sum(1)


def squared_lengths(rows: int) -> tuple[Any, Any]:
    import jax

    matrix, vectors = noise(3, 3), noise(rows, 3)
    program = jax.vmap(lambda row: ((jax.numpy.asarray(matrix) @ row) ** 2).sum())
    return jax.jit(program)(vectors), ((vectors @ matrix.T) ** 2).sum(1)


def sum_of_products(side: int) -> tuple[Any, Any]:
    import jax

    a = noise(3, 1, 2, 2, side, side, side)
    b = a + 1
    return jax.jit(lambda a, b: (a * b).sum(3))(a, b), (a * b).sum(3)


def log_of_broadcast_sum(side: int) -> tuple[Any, Any]:
    import jax
    import numpy as np

    a = np.ones((10, 4, 6, 1, 1, 1, 1, 1), "f4")
    b = np.ones((10, 4, 6, side, side, side, side, side), "f4")
    return jax.jit(lambda a, b: jax.numpy.log((a * b).sum(2)))(a, b), np.log((a * b).sum(2))


SIZES = {
    squared_lengths: {"control": 10, "fault": 40_000},
    sums_of_coordinates: {"control": 10, "fault": 40_000},
    sum_of_products: {"control": 1, "fault": 8},
    log_of_broadcast_sum: {"control": 1, "fault": 9},
}


def run_programs(mode: str, parent: Any) -> None:
    import jax
    import numpy as np

    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # A crash while jax starts is another bug.
    for program, sizes in SIZES.items():
        parent.send(program.__name__)
        found, expected = program(sizes[mode])
        wrong = np.count_nonzero(~np.isclose(found, expected, rtol=1e-3, atol=1e-3))
        if wrong:
            count = f"{wrong:,} of {expected.size:,} values"
            sys.exit(f"FAULT: a jitted reduction ({program.__name__}) gets {count} wrong")


def main(mode: str) -> None:
    # Under QEMU a process can fork, but it cannot start a program of its own architecture.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=run_programs, args=(mode, writer))
    child.start()
    writer.close()
    running = None
    with suppress(EOFError):
        while True:
            running = reader.recv()
    child.join()
    if running and child.exitcode in BAD_MEMORY_ACCESS:
        sys.exit(f"FAULT: a jitted reduction ({running}) crashes with a bad memory access")
    if child.exitcode < 0:
        sys.exit(f"The programs were stopped by signal {-child.exitcode}.")
    sys.exit(1 if child.exitcode else 0)


if __name__ == "__main__":
    main(sys.argv[1])
