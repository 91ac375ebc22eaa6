import pytest

from tests.support import needs


@pytest.fixture(scope="session", autouse=True)
def compiler_packages():
    needs.modules("tvm", "tflite", "tflite_micro")


@pytest.fixture
def through_tvm(monkeypatch):
    """Sends every operator through TIR, even those that have a micro-kernel."""
    monkeypatch.setattr("microrig.compiler.c.backend.special_kernel", lambda *arguments: None)
