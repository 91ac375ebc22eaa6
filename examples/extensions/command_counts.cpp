// Counts the commands of an Ethos-U driver payload by name, with microrig's simulator.
//   microrig ext build command_counts.cpp --sdk ethos-u
#include <ethosu.h>
#include <pybind11/pybind11.h>

#include <string_view>

namespace py = pybind11;

namespace {

py::tuple count(const py::bytes& payload) {
  const std::string_view bytes = payload;
  const ethosu::Simulator simulator(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  py::dict counts;
  for (const ethosu::Command& command : simulator.commands()) {
    counts[command.name] = counts.attr("get")(command.name, 0).cast<int>() + 1;
  }
  return py::make_tuple(simulator.accelerator(), counts);
}

}  // namespace

PYBIND11_MODULE(command_counts, module) {
  module.def("count", count, "The payload's accelerator, and how often it uses each command.");
}
