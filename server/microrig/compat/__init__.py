"""Stand-ins for what left TVM with microTVM. Its Project API client is in `client`."""

from microrig.compat.resources import get_standalone_crt_dir
from microrig.compat.tvm_micro import enable_tvm_micro

__all__ = ["enable_tvm_micro", "get_standalone_crt_dir"]
