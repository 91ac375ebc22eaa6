"""Stand-ins for what left TVM with microTVM."""

from microrig.compat.tvm_micro import enable_tvm_micro

__all__ = ["enable_tvm_micro"]
