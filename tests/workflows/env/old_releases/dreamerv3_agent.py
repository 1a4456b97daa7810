import dreamerv3
import jax
import jax.numpy as jnp
from dreamerv3 import agent, jaxutils

assert dreamerv3.Agent is agent.Agent and "defaults" in dreamerv3.configs
# Its actions are drawn through TensorFlow Probability.
logits = jnp.array([0.0, 30.0, 0.0])
action = jaxutils.OneHotDist(logits).sample(seed=jax.random.PRNGKey(0))
assert int(action.argmax()) == 1
print("imported the agent, and drew an action")
