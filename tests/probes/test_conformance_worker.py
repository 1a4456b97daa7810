"""Which expected values are kept, with stand-ins for jax's cases and for the target."""

import importlib
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from jaxbuild.formats.catalog.checks import PROBES

NAME = "add/1"


class StandInCase:
    """Its program is the list of aspects. A harness that is an exception is raised."""

    aspects = ("value", "derivative")
    arguments = ()

    def __init__(self, name, harness):
        if harness:
            raise harness

    def program(self, aspects):
        return aspects

    def split(self, aspects, results):
        return dict.fromkeys(aspects, results)


def target_without_derivatives(error):
    def run(aspects, arguments):
        if "derivative" in aspects:
            raise error
        return SimpleNamespace(evidence="hardware", results=[np.ones(2)])

    return SimpleNamespace(run=run)


@pytest.fixture
def probes(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXBUILD_PROBE", "{}")
    monkeypatch.setenv("JAXBUILD_SUITE", json.dumps({"record": True}))
    monkeypatch.setenv("JAXBUILD_EXPECTED", str(tmp_path))
    monkeypatch.syspath_prepend(PROBES)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "conformance_cases", SimpleNamespace(Case=StandInCase))
    loaded = set(sys.modules)
    yield SimpleNamespace(
        worker=importlib.import_module("conformance_worker"),
        suite=importlib.import_module("probe_conformance"),
        comparison=importlib.import_module("conformance_comparison"),
    )
    for name in {path.stem for path in PROBES.glob("*.py")} - loaded:
        sys.modules.pop(name, None)


ERRORS = pytest.mark.parametrize(
    ("error", "is_kept"),
    [
        (NotImplementedError("There is no rule for this derivative."), True),
        (TypeError("The shapes differ."), True),
        (RuntimeError("UNIMPLEMENTED: This type is not supported."), True),
        (MemoryError(), False),
        (OSError(28, "No space left on device"), False),
        (RuntimeError("can't start new thread"), False),
        (ValueError("RESOURCE_EXHAUSTED: Out of memory"), False),
    ],
)


@ERRORS
def test_only_a_refusal_of_the_case_is_kept(probes, error, is_kept):
    probes.worker.record(NAME, error, None)
    assert probes.suite.has_expected_values(NAME) == is_kept


@ERRORS
def test_only_a_refusal_of_one_aspect_is_kept_and_the_other_serves_this_run(probes, error, is_kept):
    probes.worker.record(NAME, None, target_without_derivatives(error))
    assert probes.suite.has_expected_values(NAME) == is_kept
    assert list(probes.comparison.load_expected(probes.suite.expected_file(NAME))) == ["value"]
