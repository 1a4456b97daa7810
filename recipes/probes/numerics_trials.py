"""Running cases of `numerics` with jax. Compiling is slow, so several share one program."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numerics_cases import MODULES, Case
from numerics_inputs import is_input, make_input
from numerics_judge import (
    HELPERS,
    difference,
    expected_of,
    leaves,
    names_in,
    tolerance_of,
    weighted_sum,
)
from protocol import NotRun, describe

_RELEASE = tuple(int(part) for part in re.findall(r"\d+", jax.__version__)[:3])
_DTYPES = {
    "complex": "complex64",
    "complex-grad": "complex64",
    "float16": "float16",
    "bfloat16": jnp.bfloat16,
    "float64": "float64",
}
_REFUSAL = re.compile(
    r"not ?implemented|unimplemented|unsupported|not (yet )?supported|does not support"
    r"|only (implemented|supported)|failed to legalize|not found for platform",
    re.IGNORECASE,
)
_LACKING = "this release lacks the function or an argument"


class Missing(NotRun):
    """jaxbuild looks up whether the release should have this function."""

    def __init__(self, name: str) -> None:
        super().__init__(_LACKING)
        module, _, rest = name.partition(".")
        self.full_name = f"{MODULES[module][0]}.{rest}"


class Trial:
    """One case, and what has become of it. Raises NotRun if it is not for this release."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.scope = {**HELPERS, "vmap": jax.vmap, "apply": lambda matrix, row: matrix @ row}
        self._find_functions()
        names = filter(is_input, names_in(case.call))
        self.inputs = {name: self._input(name) for name in names}
        self.results: list[Any] = []
        self.error: Exception | None = None

    def _find_functions(self) -> None:
        """They are looked for beforehand, so that no error from a call is taken for a lack."""
        if self.case.since > _RELEASE:
            raise NotRun(_LACKING)
        for name in MODULES.keys() & names_in(self.case.call):
            if not importlib.util.find_spec(MODULES[name][0]):
                raise NotRun(_LACKING)
            self.scope[name] = importlib.import_module(MODULES[name][0])
        functions = {}
        for name in self.case.functions:
            try:
                functions[name] = eval(name, self.scope)
            except AttributeError:
                raise Missing(name) from None
        for name, keyword in self.case.keywords():
            with suppress(ValueError):  # It has no signature.
                parameters = inspect.signature(functions[name]).parameters
                takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
                if keyword not in parameters and not takes_any:
                    raise NotRun(_LACKING)

    def _input(self, name: str) -> Any:
        dtype = _DTYPES.get(self.case.variant, "float32")
        if self.case.variant == "vmap":
            return np.stack([make_input(name, dtype), make_input(name, dtype, "second")])
        return make_input(name, dtype)

    def _call(self, arrays: dict[str, Any]) -> list[Any]:
        result = eval(self.case.call, {**self.scope, **arrays})
        return [jnp.asarray(leaf) for leaf in leaves(result)]

    def compute(self, arrays: dict[str, Any]) -> list[Any]:
        if self.case.variant == "vmap":
            return list(jax.vmap(self._call)(arrays))
        if not self.case.variant.endswith("grad"):
            return self._call(arrays)
        varying = {name: array for name, array in arrays.items() if array.dtype.kind in "fc"}
        gradients = jax.grad(lambda given: weighted_sum(self._call({**arrays, **given})))(varying)
        return [gradients[name] for name in sorted(varying)]


class Bench:
    """A device that runs cases. `platform` is jax's name for its kind, such as cpu or gpu."""

    def __init__(self, device: Any, platform: str) -> None:
        self.device = device
        self.is_accelerator = platform != "cpu"
        # Others imitate 64 bits or lack them, and make no promise about infinity and NaN.
        self.follows_ieee = platform in ("cpu", "gpu")
        if self.is_accelerator:
            jax.config.update("jax_default_matmul_precision", "highest")

    def run(self, cases: Sequence[Case]) -> dict[str, dict[str, str]]:
        """The outcome of each case. Either all of them have 64 bits, or none has."""
        jax.config.update("jax_enable_x64", cases[0].variant == "float64")
        outcomes, trials = {}, []
        for case in cases:
            try:
                trials.append(self._trial_of(case))
            except NotRun as reason:
                outcomes[case.name] = {"status": "not-run", "detail": str(reason)}
                if isinstance(reason, Missing):
                    outcomes[case.name]["missing"] = reason.full_name
        with jax.default_device(self.device), np.errstate(all="ignore"):
            self._execute(trials)
            for trial in trials:
                outcomes[trial.case.name] = self._outcome(trial)
        return outcomes

    def _trial_of(self, case: Case) -> Trial:
        trial = Trial(case)
        if not self.follows_ieee:
            is_finite = all(np.isfinite(array).all() for array in trial.inputs.values())
            if case.variant == "float64" or not is_finite:
                raise NotRun("the backend does not promise 64 bits, infinity or NaN")
        return trial

    def _execute(self, trials: Sequence[Trial]) -> None:
        """If the program of several cases does not compile or run, each is tried alone."""

        def program(inputs: list[dict[str, Any]]) -> list[list[Any]]:
            results: list[list[Any]] = []
            for trial, arrays in zip(trials, inputs):
                try:
                    results.append(trial.compute(arrays))
                except Exception as error:
                    trial.error = error
                    results.append([])
            return results

        is_eager = any("eager" in trial.case.words for trial in trials)
        try:
            inputs = jax.device_put([trial.inputs for trial in trials], self.device)
            results = program(inputs) if is_eager else jax.jit(program)(inputs)
            for trial, arrays in zip(trials, results):
                trial.results = [np.asarray(array) for array in arrays]
        except Exception as error:
            sound = [trial for trial in trials if not trial.error]
            if len(sound) > 1:
                for trial in sound:
                    self._execute([trial])
            if not any(trial.error for trial in sound):  # It takes all of them to cause it.
                for trial in sound:
                    trial.error = error

    def _outcome(self, trial: Trial) -> dict[str, str]:
        case = trial.case
        if trial.error:
            detail = describe(trial.error)
            if self.is_accelerator and _REFUSAL.search(detail):
                return {"status": "not-run", "detail": "the backend lacks an operation or a dtype"}
            return {"status": "failed", "error_kind": "error", "detail": detail}
        try:
            expected = expected_of(case, trial.inputs)
        except (AttributeError, ImportError, TypeError, ValueError):
            return {"status": "not-run", "detail": "this NumPy or SciPy cannot judge it"}
        tolerance = tolerance_of(case, self.is_accelerator)
        how = difference(trial.results, expected, tolerance, is_tail="tail" in case.words)
        if how:
            return {"status": "failed", "error_kind": "differs", "detail": how}
        return {"status": "passed"}
