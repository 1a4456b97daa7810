"""Ask for the precision of bfloat16. The control asks for that of float32."""

import sys

import jax.numpy as jnp
import numpy as np

if __name__ == "__main__":
    dtype, bits = {"control": (jnp.float32, 23), "fault": (jnp.bfloat16, 7)}[sys.argv[1]]
    np.testing.assert_equal(float(jnp.finfo(dtype).eps), 2.0**-bits)
