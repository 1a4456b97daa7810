"""Collects a script's cases, runs them all, and prints one JSON object: name to failure or null."""

import json
import math
import traceback

import jax

_CASES = []


def case(since=(0,), before=(math.inf,)):
    """Mark a function as a case for this range of jax's releases."""
    applies = since <= jax.__version_info__ < before
    return lambda function: _CASES.append(function) if applies else None


def _failure(function):
    try:
        function()
    except Exception:
        return traceback.format_exc()
    return None


def main():
    print(json.dumps({function.__name__: _failure(function) for function in _CASES}))
