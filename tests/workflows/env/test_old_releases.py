"""Real releases of JAX libraries, from 2021 to 2024, each with a few lines of real work."""

import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.optin, pytest.mark.registry]

SCRIPTS = Path(__file__).with_name("old_releases")
RELEASES = {
    "numpyro==0.8.0": "numpyro_nuts",
    "flax==0.5.0": "flax_training",
    "diffrax==0.2.2": "diffrax_decay",
    "dreamerv3==1.5.0": "dreamerv3_agent",
    "dm-haiku==0.0.10": "haiku_training",
    "blackjax==1.1.1": "blackjax_nuts",
}


@pytest.mark.parametrize(("release", "script"), RELEASES.items())
def test_it_runs_with_no_option_but_check(jaxbuild, release, script):
    try:
        result = jaxbuild("env", release, "--check", SCRIPTS / f"{script}.py", "--json")
    finally:
        shutil.rmtree(".venv", ignore_errors=True)
    assert result.code == 0, result.out + result.err
    checks = {check["name"]: check["status"] for check in result.json["checks"]}
    assert checks[f"check:{script}"] == checks["solve"] == "passed"
