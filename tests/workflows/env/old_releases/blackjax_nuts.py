import blackjax
import jax
import jax.numpy as jnp

nuts = blackjax.nuts(lambda x: -jnp.sum((x - 3) ** 2) / 2, 0.5, jnp.ones(1))


def step(state, key):
    state, _ = nuts.step(key, state)
    return state, state.position


keys = jax.random.split(jax.random.PRNGKey(0), 2000)
found = float(jax.lax.scan(step, nuts.init(jnp.zeros(1)), keys)[1].mean())
assert abs(found - 3) < 0.3, found
print(f"NUTS found the mean {found:.2f}")
