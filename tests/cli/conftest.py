from tests.helpers.lab import lab  # noqa: F401
