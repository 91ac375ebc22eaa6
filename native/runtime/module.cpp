// The device runtime for a model that Python executes: bytes in, bytes out.
#include <microrig/runtime.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace py = pybind11;

namespace {

constexpr size_t kPacketBytes = 64 * 1024;
constexpr size_t kHeapBytes = 1024 * 1024;
constexpr char kFunctionNames[] = "\3\0microrig_arena\0microrig_run\0microrig_run_layer\0";

py::buffer_info writable_bytes(const py::object& object) {
  py::buffer_info view = py::buffer(object).request(true);
  if (view.ndim != 1 || view.itemsize != 1 || view.strides[0] != 1) {
    throw py::value_error("expected one contiguous row of bytes");
  }
  return view;
}

class Runtime {
 public:
  explicit Runtime(py::object model)
      : model_(std::move(model)), arena_(writable_bytes(model_.attr("arena"))) {
    if (current_ != nullptr) throw std::runtime_error("a process has only one Runtime at a time");
    arena_bytes_ = arena_.size;
    tensor_.data = arena_.ptr;
    tensor_.device = {kDLCPU, 0};
    tensor_.ndim = 1;
    tensor_.dtype = {kDLUInt, 8, 1};
    tensor_.shape = &arena_bytes_;
    port_.write = write;
    port_.clock_ns = clock_ns;
    port_.map_shared = map_shared;
    port_.packet_buffer = packet_.data();
    port_.packet_bytes = packet_.size();
    port_.heap = heap_.data();
    port_.heap_bytes = heap_.size();
    port_.system_lib = &library_;
    current_ = this;
    microrig_start(&port_);
  }
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime() { current_ = nullptr; }

  bool receive(const py::bytes& data) {
    if (receiving_) throw std::runtime_error("the model may not call receive");
    const std::string_view view = data;
    receiving_ = true;
    const bool serving = microrig_receive(view.data(), view.size());
    receiving_ = false;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    return serving;
  }

  py::bytes take_output() { return py::bytes(std::exchange(output_, {})); }

 private:
  // No exception may unwind through C. This keeps one for `receive` to raise.
  template <typename Action>
  static void deferring_failure(Action action) {
    try {
      action();
    } catch (...) {
      current_->failure_ = std::current_exception();
    }
  }

  // A model's error goes to the host, and the runtime serves on.
  template <typename... Arguments>
  static int call_model(const char* method, Arguments... arguments) {
    int status = -1;
    deferring_failure([&] {
      try {
        current_->model_.attr(method)(arguments...);
        status = 0;
      } catch (py::error_already_set& error) {
        TVMAPISetLastError(std::string(py::str(error.value())).c_str());
        if (!error.matches(PyExc_Exception)) throw;
      }
    });
    return status;
  }

  static void write(void*, const uint8_t* data, size_t size) {
    deferring_failure([&] { current_->output_.append(reinterpret_cast<const char*>(data), size); });
  }

  static uint64_t clock_ns(void*) {
    uint64_t now = 0;
    deferring_failure([&] { now = current_->model_.attr("clock_ns")().cast<uint64_t>(); });
    return now;
  }

  static void* map_shared(void*, const char* path, size_t size) {
    current_->shared_ = py::buffer_info();
    deferring_failure([&] {
      const py::object mapping = current_->model_.attr("map_shared")(py::bytes(path), size);
      if (!mapping.is_none()) current_->shared_ = writable_bytes(mapping);
    });
    return static_cast<size_t>(current_->shared_.size) >= size ? current_->shared_.ptr : nullptr;
  }

  static int arena(TVMValue*, int*, int, TVMValue* result, int* result_code, void*) {
    result->v_handle = &current_->tensor_;
    *result_code = kTVMNDArrayHandle;
    return 0;
  }

  static int run(TVMValue*, int*, int, TVMValue*, int*, void*) { return call_model("run"); }

  static int run_layer(TVMValue* args, int* codes, int count, TVMValue*, int*, void*) {
    if (count != 1 || codes[0] != kTVMArgInt) {
      TVMAPISetLastError("microrig_run_layer takes one integer");
      return -1;
    }
    return call_model("run_layer", args[0].v_int64);
  }

  static inline Runtime* current_ = nullptr;
  static constexpr TVMBackendPackedCFunc functions_[] = {arena, run, run_layer};
  static constexpr TVMFuncRegistry registry_ = {kFunctionNames, functions_};
  static constexpr TVMModule library_ = {&registry_};

  py::object model_;
  py::buffer_info arena_;
  py::buffer_info shared_;
  int64_t arena_bytes_ = 0;
  DLTensor tensor_{};
  microrig_port port_{};
  std::vector<uint8_t> packet_ = std::vector<uint8_t>(kPacketBytes);
  std::vector<uint8_t> heap_ = std::vector<uint8_t>(kHeapBytes);
  std::string output_;
  std::exception_ptr failure_;
  bool receiving_ = false;
};

}  // namespace

PYBIND11_MODULE(_runtime, module) {
  py::class_<Runtime>(module, "Runtime", py::module_local())
      .def(py::init<py::object>(), py::arg("model"))
      .def("receive", &Runtime::receive, py::arg("data"))
      .def("take_output", &Runtime::take_output);
}
