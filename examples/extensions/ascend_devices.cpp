// Asks the Ascend runtime how many devices it has. It has never been run against CANN.
//   microrig ext build ascend_devices.cpp --sdk ascend --hardware
#include <acl/acl.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <stdexcept>
#include <string>

PYBIND11_MODULE(ascend_devices, module) {
  module.def("count", [] {
    uint32_t devices = 0;
    if (const int status = aclrtGetDeviceCount(&devices)) {
      throw std::runtime_error("aclrtGetDeviceCount returned " + std::to_string(status));
    }
    return devices;
  });
}
