from io import BytesIO

import pytest

from jaxbuild.tools.known_failures import diagnose_stream


@pytest.fixture
def explain():
    return lambda log: diagnose_stream(BytesIO(log if isinstance(log, bytes) else log.encode()))
