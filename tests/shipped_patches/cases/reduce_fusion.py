"""Every way of compiling for the CPU gets the safe fusions, and a user's own choice wins."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax._src import compiler
from jax.sharding import Mesh, PartitionSpec
from running import case, main

jax.config.update("jax_num_cpu_devices", 2)

OPTION = "xla_cpu_experimental_ynn_fusion_type"
REDUCE = {OPTION: "LIBRARY_FUSION_TYPE_REDUCE"}
MATRIX = np.random.default_rng(0).standard_normal((3, 3), "f4")
ROWS = np.random.default_rng(1).standard_normal((40_000, 3), "f4")
TWICE = np.stack([ROWS, ROWS])
SQUARE = np.ones((512, 512), "f4")


def sums(rows):
    return jax.vmap(lambda row: (jnp.asarray(MATRIX) @ row).sum())(rows)


def assert_right(found):
    expected = np.broadcast_to((ROWS @ MATRIX.T).sum(1), found.shape)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def uses_the_library(function, *arguments, options=None):
    return "ynn_fusion" in jax.jit(function).lower(*arguments).compile(options).as_text()


def options_for(backend):
    return dict(compiler.get_compile_options(1, 1, backend=backend).env_option_overrides)


@case()
def jit_and_ahead_of_time():
    assert_right(jax.jit(sums)(ROWS))
    assert_right(jax.jit(sums).lower(ROWS).compile()(ROWS))


@case()
def beside_another_option():
    assert_right(jax.jit(sums, compiler_options={"xla_embed_ir_in_executable": True})(ROWS))


@case()
def one_operation_at_a_time():
    with tempfile.TemporaryDirectory() as folder:
        run_python("jax.numpy.ones((512, 512)).sum(0)", XLA_FLAGS=f"--xla_dump_to={folder}")
        (dump,) = Path(folder).glob("*reduce_sum*after_optimizations.txt")
        assert "ynn_fusion" not in dump.read_text()


@case()
def exported():
    module = jax.export.export(jax.jit(sums))(ROWS)
    assert OPTION not in module.mlir_module()
    assert_right(module.call(ROWS))


@case()
def pmap_and_shard_map():
    assert_right(jax.pmap(sums)(TWICE))
    split = PartitionSpec("x")
    mesh = Mesh(jax.devices("cpu"), "x")
    mapped = jax.shard_map(sums, mesh=mesh, in_specs=split, out_specs=split)
    assert_right(np.reshape(jax.jit(mapped)(TWICE.reshape(-1, 3)), (2, -1)))


@case(since=(0, 10, 2))  # In 0.9.1, the compiled module does not show who computes them.
def products_and_convolutions_keep_the_library():
    def convolve(images, kernel):
        layouts = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, layouts)

    assert uses_the_library(jnp.matmul, SQUARE, SQUARE)
    assert uses_the_library(convolve, np.ones((8, 32, 32, 64), "f4"), np.ones((3, 3, 64, 64), "f4"))


@case()
def only_the_cpu_gets_the_option():
    """The other backends are stand-ins."""
    assert OPTION in options_for(jax.devices("cpu")[0].client)
    for platform in ("gpu", "tpu", "METAL"):
        assert options_for(SimpleNamespace(platform=platform)) == {}
    assert options_for(None) == {}


@case()
def a_compiler_option_wins():
    assert not uses_the_library(lambda x: x.sum(0), SQUARE)
    assert uses_the_library(lambda x: x.sum(0), SQUARE, options=REDUCE)


def run_python(code, **env):
    command = [sys.executable, "-c", f"import jax\n{code}"]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@case()
def a_flag_wins_and_so_does_a_file_of_flags():
    code = (
        "print(jax.jit(lambda x: x.sum(0)).lower(jax.numpy.ones((512, 512))).compile().as_text())"
    )
    flags = f"--xla_cpu_enable_fast_math=false --{OPTION}=reduce"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "flags")
        file.write_text(flags)
        for value in (flags, str(file)):
            assert "ynn_fusion" in run_python(code, XLA_FLAGS=value)


@case()
def the_persistent_cache_does_not_return_what_stock_jax_compiled():
    from jax._src import cache_key

    device = jax.devices("cpu")[0]
    module = jax.jit(sums).lower(ROWS).compiler_ir()
    patched, stock = (compiler.get_compile_options(1, 1, backend=device.client) for _ in range(2))
    stock.env_option_overrides = []
    keys = {cache_key.get(module, np.array([device]), o, device.client) for o in (patched, stock)}
    assert len(keys) == 2


main()
