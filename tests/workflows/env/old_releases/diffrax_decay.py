import diffrax
import jax.numpy as jnp

term = diffrax.ODETerm(lambda t, y, args: -y)
solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), t0=0, t1=1, dt0=0.1, y0=jnp.array(1.0))
assert abs(solution.ys[-1] - jnp.exp(-1)) < 1e-5
print("solved y' = -y")
