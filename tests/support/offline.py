"""A network namespace that has only loopback, for tests whose children load JAX or libtpu."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from contextlib import contextmanager

import pytest

_CLONE_NEWNET = 0x40000000
_SET_INTERFACE_FLAGS = 0x8914
_UP_LOOPBACK_RUNNING = 0x49


@contextmanager
def loopback_only():
    """`unshare -n` for this thread and all that it starts, until the block ends."""
    if sys.platform != "linux":
        pytest.skip("libtpu and network namespaces need Linux")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(_CLONE_NEWNET) != 0:
            pytest.skip("cannot make a network namespace; run `unshare -rn pytest ...`")
        try:
            with socket.socket() as control:
                request = struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING)
                fcntl.ioctl(control, _SET_INTERFACE_FLAGS, request)
            yield
        finally:
            if libc.setns(outside.fileno(), _CLONE_NEWNET) != 0:
                raise OSError(os.strerror(ctypes.get_errno()))
