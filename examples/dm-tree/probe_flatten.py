"""Runs in a clean environment that holds the built wheel. Its exit code is the check."""

import tree

nested = {"b": [1, 2], "a": (3, {"c": 4})}
assert tree.flatten(nested) == [3, 4, 1, 2]
assert tree.map_structure(lambda leaf: leaf * 2, nested) == {"b": [2, 4], "a": (6, {"c": 8})}
