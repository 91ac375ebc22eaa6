"""Memory that a firmware process on this machine can map. It never outlives its two users."""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def offered_memory(size: int) -> Iterator[tuple[mmap.mmap, str]]:
    """A mapping, and a path by which another process can open it until the block ends."""
    with _nameless_file() as (descriptor, path):
        os.ftruncate(descriptor, size)
        yield mmap.mmap(descriptor, size), path


@contextmanager
def _nameless_file() -> Iterator[tuple[int, str]]:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("microrig")
        try:
            yield descriptor, f"/proc/{os.getpid()}/fd/{descriptor}"
        finally:
            os.close(descriptor)
    else:
        # This one has a name, but only for the one round trip in which it is mapped.
        with tempfile.NamedTemporaryFile(prefix="microrig-") as file:
            yield file.fileno(), file.name
