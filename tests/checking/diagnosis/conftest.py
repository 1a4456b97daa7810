from io import BytesIO

import pytest

from jaxbuild.tools.known_failures import diagnose_log
from jaxbuild.tools.logs import Log


@pytest.fixture
def explain():
    return lambda log: diagnose_log(
        Log.read(BytesIO(log if isinstance(log, bytes) else log.encode()))
    )
