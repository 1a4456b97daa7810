import jax
import jax.numpy as jnp
import optax
from flax import linen
from flax.training.train_state import TrainState

x = jnp.linspace(-1, 1, 32)[:, None]
model = linen.Dense(1)
params = model.init(jax.random.PRNGKey(0), x)
state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.sgd(0.3))


def loss(params):
    return jnp.mean((model.apply(params, x) - (2 * x + 1)) ** 2)


step = jax.jit(lambda state: state.apply_gradients(grads=jax.grad(loss)(state.params)))
for _ in range(100):
    state = step(state)
assert loss(state.params) < 1e-6
print("fitted a line")
