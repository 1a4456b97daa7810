import haiku
import jax
import jax.numpy as jnp

x = jnp.linspace(-1, 1, 32)[:, None]
model = haiku.without_apply_rng(haiku.transform(lambda x: haiku.nets.MLP([16, 1])(x)))
params = model.init(jax.random.PRNGKey(0), x)


def loss(params):
    return jnp.mean((model.apply(params, x) - x**2) ** 2)


@jax.jit
def step(params):
    return jax.tree_util.tree_map(lambda p, g: p - 0.1 * g, params, jax.grad(loss)(params))


for _ in range(500):
    params = step(params)
assert loss(params) < 0.01
print("fitted a parabola")
