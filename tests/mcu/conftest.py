from types import SimpleNamespace

import pytest
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from tests.support.cables import Cable


@pytest.fixture
def cable():
    with Cable() as cable:
        yield cable


@pytest.fixture
def usb(monkeypatch):
    """The system's list of USB ports. A pty cannot be in the real one."""
    ports = []

    def plug(path, serial_number, interface=None, name=None, ids=(0x0483, 0x374B)):
        port = ListPortInfo(path)
        port.vid, port.pid = ids
        port.serial_number, port.interface = serial_number, name
        port.location = "1-4.2" if interface is None else f"1-4.2:1.{interface}"
        ports.append(port)

    monkeypatch.setattr(list_ports, "comports", lambda: list(ports))
    return SimpleNamespace(plug=plug, unplug_all=ports.clear)
