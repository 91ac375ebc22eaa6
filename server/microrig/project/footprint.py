"""The memory that a model needs: flash and RAM of its own, and the runtime's workspace."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from microrig.project.archive import ArchiveInfo
from microrig.project.code_traits import CodeTrait

_WRITABLE, _ALLOCATED = 1, 2
_NO_BITS = 8
# Unwind tables and notes are the toolchain's, and differ from one to the next.
_NOT_THE_MODEL = (b".eh_frame", b".sframe", b".note", b".ARM.exidx", b".ARM.extab")
# Constant by name, even where the flags say writable.
_CONSTANT = (b".rodata", b".data.rel.ro")
# A block's header and rounding on a 64-bit machine, with its tensor's description.
_BYTES_PER_TENSOR = 256
_EXECUTOR_BYTES = 2048


def model_footprint(archive: ArchiveInfo, objects: Iterable[Path]) -> dict[str, int]:
    """`flash_bytes` and `ram_bytes` of the model alone, or {} if its objects do not tell.

    Flash is kernels and weights. RAM is the arena or workspace, inputs, outputs and other data.
    """
    flash = ram = 0
    for path in objects:
        data = path.read_bytes()
        if not data.startswith(b"\x7fELF"):
            return {}
        for name, kind, flags, size in _elf_sections(data):
            if name.startswith(b".gnu.lto_"):
                return {}
            if flags & _ALLOCATED and not name.startswith(_NOT_THE_MODEL):
                flash += size if kind != _NO_BITS else 0
                ram += size if flags & _WRITABLE and not name.startswith(_CONSTANT) else 0
    if archive.manifest is not None:
        return {"flash_bytes": flash, "ram_bytes": max(ram, archive.workspace_bytes)}
    # Weights that the host sends are stored somewhere, and live in RAM as well.
    loaded = archive.constants_bytes if archive.executor == "graph" else 0
    ram += _tensor_bytes(archive) + _heap_bytes(archive) + loaded
    return {"flash_bytes": flash + loaded, "ram_bytes": ram}


def workspace_needed(archive: ArchiveInfo) -> int:
    """A heap that is enough for any client to run the model, with little to spare."""
    tensors = len(archive.inputs) + len(archive.outputs)
    # TVM's client uploads each input, and then copies it into the executor.
    needed = 2 * _tensor_bytes(archive) + 2 * _BYTES_PER_TENSOR * tensors + _EXECUTOR_BYTES
    if archive.interface == "packed" or _heap_bytes(archive):
        needed += _heap_bytes(archive) + archive.scratch_bytes + _EXECUTOR_BYTES
    if archive.interface == "packed":
        needed += archive.constants_bytes
    if archive.executor == "graph":
        graphs = (name for name in archive.members if name.startswith("executor-config/graph/"))
        needed += 4 * sum(archive.members[name] for name in graphs)
        needed += archive.members.get(archive.params_member, 0)
    return -(-needed // 64) * 64


def workspace_floor(archive: ArchiveInfo) -> int:
    """A heap with less than this cannot run the model."""
    if archive.manifest is not None or archive.executor is None:
        return 0
    planned = _heap_bytes(archive)
    # TVM keeps buffers of up to a kilobyte on the stack, and still counts them in its plan.
    return _tensor_bytes(archive) + planned // 2


def _tensor_bytes(archive: ArchiveInfo) -> int:
    arguments = (sum(tensor.size_bytes for tensor in each) for each in archive.functions.values())
    own = sum(tensor.size_bytes for tensor in (*archive.inputs, *archive.outputs))
    return own + max(arguments, default=0)


def _heap_bytes(archive: ArchiveInfo) -> int:
    is_static = archive.interface == "arena" or (
        archive.interface == "c" and CodeTrait.HEAP_WORKSPACE not in archive.traits
    )
    return 0 if is_static else archive.workspace_bytes


def _elf_sections(data: bytes) -> Iterator[tuple[bytes, int, int, int]]:
    """The name, type, flags and size of each section."""
    order = "<" if data[5] == 1 else ">"
    word = "Q" if data[4] == 2 else "I"
    *_, table, _, _, _, _, stride, count, names_index = struct.unpack_from(
        f"{order}HHI3{word}I6H", data, 16
    )
    rows = [
        struct.unpack_from(f"{order}II4{word}", data, table + index * stride)
        for index in range(count)
    ]
    for name_offset, kind, flags, _, _, size in rows:
        start = rows[names_index][4] + name_offset
        yield data[start : data.index(b"\0", start)], kind, flags, size
