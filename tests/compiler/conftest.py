import pytest


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("STEEL_JAX_VERIFY", "1")
