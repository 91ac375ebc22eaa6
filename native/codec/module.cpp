// microrig._codec: the device runtime's own framing, and Base85.
#include <pybind11/pybind11.h>

#include <string>

#include "base85.h"

extern "C" {
#include "frame.h"
}

namespace py = pybind11;

namespace microrig {
namespace {

// Borrows the contents of any contiguous bytes-like object.
class Borrowed {
 public:
  explicit Borrowed(py::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_SIMPLE)) throw py::error_already_set();
  }
  Borrowed(const Borrowed &) = delete;
  Borrowed &operator=(const Borrowed &) = delete;
  ~Borrowed() { PyBuffer_Release(&buffer_); }

  std::string_view view() const {
    return {static_cast<const char *>(buffer_.buf), size_t(buffer_.len)};
  }

 private:
  Py_buffer buffer_;
};

py::object adopt(PyObject *object) {
  if (!object) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

py::object b85encode(py::handle data) {
  Borrowed bytes(data);
  py::object text = adopt(PyUnicode_New(py::ssize_t(encoded_size(bytes.view().size())), 127));
  encode_base85(bytes.view(), static_cast<char *>(PyUnicode_DATA(text.ptr())));
  return text;
}

py::object decode_digits(std::string_view digits) {
  auto size = py::ssize_t(decoded_size(digits.size()));
  py::object bytes = adopt(PyBytes_FromStringAndSize(nullptr, size));
  decode_base85(digits, PyBytes_AS_STRING(bytes.ptr()));
  return bytes;
}

py::object b85decode(py::handle text) {
  if (!PyUnicode_Check(text.ptr())) return decode_digits(Borrowed(text).view());
  py::ssize_t size;
  const char *digits = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!digits) throw py::error_already_set();
  return decode_digits({digits, size_t(size)});
}

uint16_t crc16(py::handle data, uint16_t crc) {
  Borrowed bytes(data);
  for (char byte : bytes.view()) crc = mr_crc16(crc, uint8_t(byte));
  return crc;
}

py::bytes encode_frame(py::handle data) {
  Borrowed payload(data);
  size_t size = payload.view().size();
  if (size > UINT32_MAX) throw py::value_error("a frame holds less than 4 GiB");
  std::string frame;
  frame.reserve(size + size / 64 + 16);
  auto append = [](void *context, const uint8_t *bytes, size_t count) {
    static_cast<std::string *>(context)->append(reinterpret_cast<const char *>(bytes), count);
  };
  mr_frame_writer writer{append, &frame, 0};
  mr_frame_begin(&writer, uint32_t(size));
  mr_frame_put(&writer, payload.view().data(), size);
  mr_frame_end(&writer);
  return frame;
}

class FrameDecoder {
 public:
  explicit FrameDecoder(size_t limit) : limit_(limit) {}

  py::list feed(py::handle data) {
    py::list frames;
    Borrowed bytes(data);
    for (char byte : bytes.view()) {
      unexplained_++;
      mr_frame_event event = mr_frame_read(&reader_, uint8_t(byte));
      if (event == MR_FRAME_PAYLOAD && reader_.length > limit_) {
        reader_ = {};
        event = MR_FRAME_DAMAGED;
      }
      if (event == MR_FRAME_PAYLOAD) payload_.push_back(byte);
      if (event == MR_FRAME_STARTED) payload_.clear();
      if (event == MR_FRAME_DAMAGED) frames.append(py::none());
      if (event == MR_FRAME_INTACT) {
        frames.append(py::bytes(payload_));
        unexplained_ = 0;
      }
    }
    return frames;
  }

  size_t missing() const { return mr_frame_missing(&reader_); }
  size_t unexplained() const { return unexplained_; }

 private:
  size_t limit_;
  size_t unexplained_ = 0;
  mr_frame_reader reader_{};
  std::string payload_;
};

}  // namespace
}  // namespace microrig

PYBIND11_MODULE(_codec, module) {
  using namespace microrig;
  module.def("b85encode", b85encode, py::arg("data"));
  module.def("b85decode", b85decode, py::arg("text"));
  module.def("crc16", crc16, py::arg("data"), py::arg("crc") = MR_CRC16_START);
  module.def("encode_frame", encode_frame, py::arg("payload"));
  py::class_<FrameDecoder>(module, "FrameDecoder")
      .def(py::init<size_t>(), py::arg("limit"))
      .def("feed", &FrameDecoder::feed, py::arg("data"))
      .def_property_readonly("missing", &FrameDecoder::missing)
      .def_property_readonly("unexplained", &FrameDecoder::unexplained);
}
