"""Our own int8 micro-kernels, specialised at compile time for an operator, its shapes and a CPU."""

from __future__ import annotations

from collections.abc import Callable

from microrig.compiler.graph import Operator
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.arm.dsp import Dsp
from microrig.compiler.kernels.arm.helium import Helium
from microrig.compiler.kernels.copying import concatenate_kernel, pad_kernel
from microrig.compiler.kernels.cpu import Cpu
from microrig.compiler.kernels.elementwise import elementwise_kernel
from microrig.compiler.kernels.pooling import mean_kernel, pool_kernel
from microrig.compiler.kernels.portable import Scalar, Vector
from microrig.compiler.kernels.tables import table_kernel
from microrig.compiler.kernels.weighted import weighted_kernel
from microrig.compiler.quantization import TABLE_KINDS

CPUS: dict[str, Cpu] = {
    "cortex-m4": Dsp(),
    "cortex-m55": Helium(),
    "generic": Scalar(tile_pixels=2),
    "host": Vector(),
    "rv32": Scalar(tile_pixels=3),
}

_WRITERS: dict[str, Callable[[Operator, str, Cpu], Kernel | None]] = {
    "add": elementwise_kernel,
    "sub": elementwise_kernel,
    "mul": elementwise_kernel,
    "average_pool2d": pool_kernel,
    "max_pool2d": pool_kernel,
    "mean": mean_kernel,
    "concatenate": concatenate_kernel,
    "pad": pad_kernel,
    "transpose_conv2d": weighted_kernel,
    "conv2d": weighted_kernel,
    "depthwise_conv2d": weighted_kernel,
    "fully_connected": weighted_kernel,
    **dict.fromkeys(TABLE_KINDS, table_kernel),
}


def special_kernel(operator: Operator, name: str, target: str) -> Kernel | None:
    """The operator as C on our micro-kernels, or None if it has to go through TVM."""
    writer = _WRITERS.get(operator.kind)
    dtypes = ("int8", "uint8") if writer is table_kernel else ("int8",)
    tensors = [tensor for tensor in (*operator.inputs[:2], *operator.outputs) if tensor]
    if writer is None or not all(
        tensor.dtype in dtypes and tensor.quantization and tensor.size_bytes for tensor in tensors
    ):
        return None
    return writer(operator, name, CPUS[target])
