import os

import pytest


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """A cache and settings of this test's own, and no warning remembered from another."""
    monkeypatch.setenv("MICRORIG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MICRORIG_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.setenv("_MICRORIG_CACHE_GIVEN_UP", "")
    return tmp_path / "cache"


@pytest.fixture
def payload(tmp_path):
    path = tmp_path / "payload"
    path.write_bytes(os.urandom(5000))
    return path
