import pytest


@pytest.fixture
def no_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
