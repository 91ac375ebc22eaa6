// A custom operator for TVM: out = a + scale * b.
//   microrig ext build scaled_add.cpp --sdk tvm
#include <pybind11/pybind11.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

namespace {

using tvm::ffi::TensorView;

float* floats(const TensorView& tensor, int64_t count) {
  const DLDataType type = tensor.dtype();
  const bool is_float32 = type.code == kDLFloat && type.bits == 32 && type.lanes == 1;
  if (!is_float32 || tensor.device().device_type != kDLCPU || !tensor.IsContiguous() ||
      tensor.numel() != count) {
    TVM_FFI_THROW(ValueError) << "scaled_add takes dense float32 tensors of one size on the CPU";
  }
  return reinterpret_cast<float*>(static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset());
}

void register_operator(const std::string& name, float scale) {
  const auto scaled_add = [scale](TensorView a, TensorView b, TensorView out) {
    const int64_t count = out.numel();
    const float *first = floats(a, count), *second = floats(b, count);
    float* result = floats(out, count);
    for (int64_t index = 0; index < count; ++index) {
      result[index] = first[index] + scale * second[index];
    }
  };
  tvm::ffi::Function::SetGlobal(name, tvm::ffi::Function::FromTyped(scaled_add), true);
}

}  // namespace

PYBIND11_MODULE(scaled_add, module) {
  module.def("register", register_operator, pybind11::arg("name"), pybind11::arg("scale"),
             "Makes the operator a global function of TVM, for relax.call_dps_packed.");
}
