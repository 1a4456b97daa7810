"""What the scan makes of each way of writing code, against the shipped table."""

import textwrap

import pytest
from packaging.version import Version

from jaxbuild.checking.compat.fit import fit_of
from jaxbuild.formats.jax_names import load_names

IMPORT, CALL = "import", "call"
TREE_MAP = "jax.tree_map"


@pytest.fixture
def fit(tmp_path):
    def fit(code):
        file = tmp_path / "code.py"
        file.write_text("import jax; import jax.numpy as jnp\n" + textwrap.dedent(code))
        found = fit_of([file])
        assert not found.unread
        return found

    return fit


def found_in(fit, release="0.10.2"):
    problems = fit.problems(Version(release))
    return [(each.name, IMPORT if each.on_import else CALL) for each in problems]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("jax.tree_map(f, x)", TREE_MAP),
        ("from jax import tree_map as m\nm(f, x)", TREE_MAP),
        ("import jax as j\nj.tree_map", TREE_MAP),
        ("j = jax\nj.tree_map", TREE_MAP),
        ("from jax import *\ntree_map(f, x)", TREE_MAP),
        ("from jax import core\ncore.MainTrace", "jax.core.MainTrace"),
        ("from jax.config import config", "jax.config"),
        ("import jax.experimental.maps", "jax.experimental.maps"),
        ("from jax._src.numpy.util import _wraps", "jax._src.numpy.util._wraps"),
        ("from jax import nothing", "jax.nothing"),
        ("jax.config.update('jax_array', True)", "jax.config.jax_array"),
        ("jax.config.define_bool_state('a')", "jax.config.define_bool_state"),
        ("jnp.clip(x, a_min=0)", "jax.numpy.clip(a_min=)"),
        ("clip = jnp.clip\nclip(x, a_min=0)", "jax.numpy.clip(a_min=)"),
        ("functools.partial(jnp.clip, a_min=0)", "jax.numpy.clip(a_min=)"),
        ("jnp.where(condition=c)", "jax.numpy.where(condition=)"),
        ("jax.shard_map(f, check_rep=False)", "jax.shard_map(check_rep=)"),
        ("jax.jit(f, None)", "jax.jit(positional argument 2)"),
        ("@jax.tree_map\ndef f(): pass", TREE_MAP),
        ("def f(x=jax.tree_map): pass", TREE_MAP),
        ("def f(key: jax.random.KeyArray): pass", "jax.random.KeyArray"),
        ("class A:\n  key: jax.random.KeyArray", "jax.random.KeyArray"),
        ("class A(jax.core.MainTrace): pass", "jax.core.MainTrace"),
        ("class A:\n  m = jax.tree_map", TREE_MAP),
        ("[jax.tree_map(f, x) for x in y]", TREE_MAP),
        ("def f(): jax.tree_map\ndef g(): f()\ng()", TREE_MAP),
        ("if USE_JAX or jax.config.jax_enable_x64: jax.tree_map", TREE_MAP),
        ("if sys.version_info > (3, 8): jax.tree_map", TREE_MAP),
        ("if hasattr(x, 'shape'): jax.tree_map", TREE_MAP),
        ("if TYPE_CHECKING: pass\nelse: jax.tree_map", TREE_MAP),
        ("try: jax.tree_map\nfinally: pass", TREE_MAP),
        ("try: jax.tree_map\nexcept ImportError: pass", TREE_MAP),
        ("try: from jax import tree_map\nexcept ImportError: raise SystemExit", TREE_MAP),
        ("try: from jax import tree_map\nexcept ImportError: sys.exit(1)", TREE_MAP),
        ("try: from jax import tree_map\nexcept ModuleNotFoundError: pass", TREE_MAP),
        ("try: import jax as j\nexcept ImportError: j = None\nj.tree_map", TREE_MAP),
        ("j = None\ntry: import jax as j\nexcept ImportError: pass\nj.tree_map", TREE_MAP),
        (
            "try: import jax; OK = True\nexcept ImportError: OK = False\nif OK: jax.tree_map",
            TREE_MAP,
        ),
    ],
)
def test_it_fails_on_import(fit, code, name):
    assert found_in(fit(code)) == [(name, IMPORT)]


@pytest.mark.parametrize(
    "code",
    [
        "def f(): jax.tree_map",
        "f = lambda: jax.tree_map",
        "def f():\n  from jax import tree_map",
        "def f(): j.tree_map\nimport jax as j",
        "class A:\n  jax = 1\n  def f(self): jax.tree_map",
        "if __name__ == '__main__': jax.tree_map",
        "def f(): jax.tree_map\ntry: f()\nexcept KeyboardInterrupt: pass",
        "def f(): jax.tree_map\ntry: f()\nexcept Exception: pass",
        "def f(): yield jax.tree_map\nf()",
        "def f(x):\n  if x: jax.tree_map\nf(False)",
        "def f(x):\n  if x: return\n  jax.tree_map\nf(True)",
        "def f():\n  jax.tree_map\n  f()",
        "def f(): jax.tree_map\nif hasattr(jax, 'tree_map'): f()\nregister(f)",
        "try: run()\nexcept KeyError: jax.tree_map",
        "def f(conversion):\n  if jnp.any(conversion): jax.tree_map",
        "def f(m):\n  if jnp.any(m.matrix_inversion): jax.tree_map",
        "def f(x, name):\n  y = getattr(jax.nn, name)(x)\n  if y.ndim: return y\n  jax.tree_map",
        "def f(x):\n  try: return jnp.sqrt(x)\n  except ValueError: pass\n  jax.tree_map",
    ],
)
def test_it_fails_only_when_called(fit, code):
    assert found_in(fit(code)) == [(TREE_MAP, CALL)]


@pytest.mark.parametrize(
    "code",
    [
        "try: jax.tree_map\nexcept AttributeError: pass",
        "try: from jax import tree_map\nexcept (ImportError, KeyError): pass\ntree_map(f, x)",
        "try: import jax.experimental.maps\nexcept ImportError: pass",
        "try: jnp.clip(x, a_min=0)\nexcept TypeError: pass",
        "with contextlib.suppress(AttributeError): jax.tree_map",
        "if jax.__version_info__ < (0, 6): jax.tree_map",
        "if Version(jax.__version__) >= V: pass\nelse: jax.tree_map",
        "if metadata.version('jax') < '0.6': jax.tree_map",
        "from jax import __version__ as v\nif v < '0.6': jax.tree_map",
        "a, b, c = map(int, jax.__version__.split('.'))\nif b < 6: jax.tree_map",
        "OLD = jax.__version_info__ < (0, 6)\ndef f():\n  if OLD: jax.tree_map",
        "def old(): return jax.__version_info__ < (0, 6)\nif old(): jax.tree_map",
        "if compat.JAX_LT_0_6: jax.tree_map",
        "if hasattr(jax, 'tree_map'): jax.tree_map",
        "m = jax.tree_map if 'tree_map' in dir(jax) else None",
        "m = getattr(jax, 'tree', None) or jax.tree_map",
        "def f():\n  if hasattr(jax, 'tree'): return 1\n  return jax.tree_map",
        "def f():\n  try: return jax.tree\n  except AttributeError: pass\n  return jax.tree_map",
        "def old(): jax.tree_map\ndef f():\n  if hasattr(jax, 'tree_map'): old()",
        "try: from jax import tree; NEW = True\nexcept: NEW = False\nif not NEW: jax.tree_map",
        "try: from jax import tree\nexcept: tree = None\nif tree is None: jax.tree_map",
        "@pytest.mark.skipif(jax.__version__ > '0.5', reason='')\ndef f(): jax.tree_map",
        "if not hasattr(x, 'to_device'): import jax.experimental.array_api",
        "if typing.TYPE_CHECKING: from jax.random import KeyArray",
        "ON = False\nif ON: jax.tree_map",
        "def f(key: 'jax.random.KeyArray'):\n  other: jax.random.KeyArray = key",
        "jax.tree_map = jax.tree.map\njax.tree_map(f, x)",
        "def f(jax): jax.tree_map",
        "def f():\n  jax = other()\n  jax.tree_map",
        "[jax.tree_map for jax in others]",
        "from . import jax\njax.tree_map",
        "import numpy as jnp\njnp.product(x)",
        "if gpu: import jax.numpy as np\nelse: import numpy as np\nnp.product(x)",
        "from jax import *\nfrom other import *\ntree_map(f, x)",
        "from jax.numpy import *\ndef product(): pass\nproduct()",
        "jnp.clip(x, **options)",
        "jax.config.update('flax_option', True)",
        "import jaxlib.xla_extension",
        "jax.Array.anything; jax.__path__",
        "# jax.tree_map\n'jax.tree_map'",
    ],
)
def test_it_is_no_problem(fit, code):
    assert found_in(fit(code)) == []


def test_postponed_annotations_are_never_evaluated(tmp_path):
    file = tmp_path / "code.py"
    file.write_text(
        "from __future__ import annotations\nimport jax\n"
        "def f(key: jax.random.KeyArray = jax.tree_map) -> jax.random.KeyArray: pass\n"
    )
    assert found_in(fit_of([file])) == [(TREE_MAP, IMPORT)]


def test_a_fallback_is_judged_where_the_first_attempt_fails(fit):
    both = fit("try: from jax import tree\nexcept ImportError: from jax import tree_map")
    assert both.releases[-1] == load_names().releases[-1]
    neither = fit("try: from jax import tree_map\nexcept ImportError: from jax import tree_leaves")
    assert found_in(neither) == [("jax.tree_leaves", IMPORT)]
    assert found_in(neither, "0.5.3") == []


def test_an_option_is_checked_through_the_old_module(fit):
    code = "from jax.config import config\nconfig.update('jax_omnistaging', True)"
    assert found_in(fit(code), "0.4.20") == [("jax.config.config.jax_omnistaging", IMPORT)]


def test_a_function_that_only_raises_breaks_its_callers(fit):
    code = "from jax.experimental import host_callback\nhost_callback.call(f, x)"
    assert found_in(fit(code), "0.4.38") == [("jax.experimental.host_callback.call()", IMPORT)]
    assert found_in(fit(code), "0.4.30") == []


def test_an_old_release_has_numpys_functions_but_cannot_call_them(fit):
    assert found_in(fit("f = jnp.trapezoid"), "0.3.25") == []
    assert found_in(fit("jnp.trapezoid(x)"), "0.3.25") == [("jax.numpy.trapezoid", IMPORT)]


def test_a_mistyped_name_in_a_function_rules_out_no_release(fit):
    found = fit("def f(): jax.tree_util.treep_map")
    assert Version("0.10.2") in found.releases
    assert [use.name for _, use in found.unknown] == ["jax.tree_util.treep_map"]


def test_the_closest_releases_are_those_that_can_be_imported(fit):
    found = fit("jax.tree_map\ndef f(): jax.shard_map, jax.set_mesh")
    assert found.releases == []
    assert found.closest[-1] == found.importable[-1] == Version("0.5.3")
