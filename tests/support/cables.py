"""Serial cables for tests: a pty, and a real ser2net in front of one."""

import os
import tty
from contextlib import contextmanager

from microrig.transport.pipe import PipeTransport
from microrig.transport.process import Child
from tests.support import needs
from tests.support.ports import free_port
from tests.support.processes import eventually


class Cable:
    """A pty. `path` is the serial port, and `board` is the other end, as a transport."""

    def __init__(self):
        self.master, self._port = os.openpty()
        tty.setraw(self._port)
        self.path = os.ttyname(self._port)
        self.board = PipeTransport(self.master, self.master)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.pull()
        os.close(self._port)

    def pull(self):
        self.board.close()


def read_exactly(transport, count, timeout_sec=30):
    data = b""
    while len(data) < count:
        data += transport.read(count - len(data), timeout_sec)
    return data


@contextmanager
def ser2net(folder, path, scheme):
    """Serves the port on loopback. Gives its pyserial URL and the server's process."""
    number = free_port()
    accepter = "telnet(rfc2217),tcp" if scheme == "rfc2217" else "tcp"
    config = folder / "ser2net.yaml"
    config.write_text(
        "connection: &board\n"
        f"  accepter: {accepter},127.0.0.1,{number}\n"
        f"  connector: serialdev(nouucplock),{path},115200n81,local\n"
        "  options:\n    chardelay: false\n"
    )
    with Child([needs.program("ser2net"), "-n", "-d", "-u", "-c", config]) as server:
        eventually(lambda: _is_listening(number) or server.wait(0) is not None)
        assert server.wait(0) is None, server.tail()
        # A pty has no DTR or RTS to set.
        query = "?ign_set_control&timeout=30" if scheme == "rfc2217" else ""
        yield f"{scheme}://127.0.0.1:{number}{query}", server


def _is_listening(number):
    """Found without connecting, which would occupy the serial port."""
    with open("/proc/net/tcp") as table:
        return f"0100007F:{number:04X} 00000000:0000 0A" in table.read()
