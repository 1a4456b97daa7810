from jaxbuild.tools.patching.file_trees import InMemory
from scripts.compare_releases import differences, functions_in

OLD = b"""
from jax import lax
def kept(x): return lax.neg(x)
def mended(x): return x + 1
"""
NEW = b'''
from jax._src.lax import lax as lax_internal
def kept(x: Array) -> Array:
    """Now documented."""
    check_arraylike("kept", x)
    if x.ndim > 2:
        raise ValueError("too many")
    return lax_internal.neg(x)
def mended(x): return x - 1
'''


def test_only_a_change_to_what_a_function_computes_is_shown_even_if_it_has_moved():
    old = functions_in(InMemory({"jax/_src/a.py": OLD}), ["*"])
    new = functions_in(InMemory({"jax/_src/b.py": NEW}), ["*"])
    assert "\n".join(differences(old, new)).split("\n")[1:] == [
        "## mended in jax/_src/b.py",
        " def mended(x):",
        "-    return x + 1",
        "+    return x - 1",
    ]
