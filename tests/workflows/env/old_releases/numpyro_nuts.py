import jax
import jax.numpy as jnp
import numpyro
from numpyro import distributions, infer


def model(data):
    mean = numpyro.sample("mean", distributions.Normal(0, 10))
    numpyro.sample("data", distributions.Normal(mean, 1), obs=data)


chain = infer.MCMC(infer.NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
chain.run(jax.random.PRNGKey(0), jnp.full(100, 3.0))
found = float(chain.get_samples()["mean"].mean())
assert abs(found - 3) < 0.1, found
print(f"NUTS found the mean {found:.2f}")
