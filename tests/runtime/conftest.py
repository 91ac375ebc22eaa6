from contextlib import ExitStack

import pytest

from microrig.device import Device
from microrig.device.remote import Remote
from microrig.device.session import open_session
from microrig.transport.pipe import ProcessTransport
from tests.runtime import rig


@pytest.fixture(scope="session")
def runtime_library(tmp_path_factory):
    return rig.make_runtime(tmp_path_factory.mktemp("crt"), flags=["-g", *rig.SANITIZERS])


@pytest.fixture(scope="session")
def firmware(runtime_library):
    return rig.link_firmware(
        runtime_library.with_name("port"), runtime_library, rig.HERE / "model.c"
    )


@pytest.fixture
def boot(firmware):
    """Starts a firmware process, and gives its transport."""
    with ExitStack() as running:

        def start(program=firmware, packet=512, heap=1 << 16, window=0, read_bytes=1 << 16):
            sizes = map(str, (packet, heap, window, read_bytes))
            transport = ProcessTransport([str(program), *sizes])
            running.callback(transport.close)
            return transport

        yield start


@pytest.fixture(params=["plain", "reliable", "raw"])
def mode(request):
    return request.param


@pytest.fixture
def device(boot, mode):
    with Device(rig.Link(boot(), mode), rig.arena_archive()) as connected:
        assert connected.link_mode == mode
        yield connected


@pytest.fixture
def remote(boot):
    return Remote(open_session(rig.Link(boot(), "plain")))
