// A sample as a C++ header, which is compiled into a shared library and called.
#pragma once

#include <dlfcn.h>

#include <cpp_writer.hpp>
#include <filesystem>
#include <fstream>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/pinned.hpp>
#include <random>
#include <variants.hpp>

#include "sample.hpp"

namespace random_graphs {

/// The header of a sample, loaded.
class CompiledHeader : fg::detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  /// `compiler` is a command with its options.
  CompiledHeader(const fg::Kernels& kernels, const std::string& compiler) {
    std::filesystem::create_directory(folder_);
    std::ofstream(folder_ / "model.hpp") << fg::codegen::cpp_header(kernels, "model");
    std::ofstream(folder_ / "caller.cpp") << caller;
    const std::string command =
        fmt::format("cd '{}' && {} -std=c++20 -shared -fPIC -fvisibility=hidden caller.cpp -o model.so",
                    folder_.string(), compiler);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the program has one thread
    if (std::system(command.c_str()) == 0) library_ = dlopen((folder_ / "model.so").c_str(), RTLD_NOW);
    if (library_ == nullptr) throw std::runtime_error("this has failed: " + command);
  }
  ~CompiledHeader() {
    dlclose(library_);
    std::filesystem::remove_all(folder_);
  }

  /// With a pointer for each input and output.
  void step(std::span<void* const> tensors) const {
    const std::string failure =
        reinterpret_cast<const char* (*)(void* const*)>(dlsym(library_, "take_step"))(tensors.data());
    if (!failure.empty()) throw std::runtime_error(failure);
  }

  [[nodiscard]] std::span<const std::byte> state(const fg::detail::NamedCell& tensor) const {
    const auto find = reinterpret_cast<const std::byte* (*)(const char*)>(dlsym(library_, "find_state"));
    return {find(tensor.name.c_str()), static_cast<std::size_t>(byte_count(tensor.cell->type).number())};
  }

 private:
  static constexpr const char* caller = R"(#include <tuple>
#include "model.hpp"

static Model model;

template <class... Spans>
Model::Status call(Model::Status (Model::*step)(Spans...) noexcept, void* const* next) {
  const std::tuple<Spans...> spans{Spans(static_cast<typename Spans::pointer>(*next++), Spans::extent)...};
  return std::apply([&](auto... each) { return (model.*step)(each...); }, spans);
}

#pragma GCC visibility push(default)
extern "C" const char* take_step(void* const* tensors) { return call(&Model::step, tensors).message; }
extern "C" const std::byte* find_state(const char* name) { return model.get<std::byte>(name).data(); }
)";

  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("fusegrad-header-" + std::to_string(std::random_device()()));
  void* library_ = nullptr;
};

inline std::vector<Reals> results_in_cpp(const Sample& sample, const std::string& compiler) {
  fg::Kernels kernels;
  for (const auto& [name, value] : sample.sizes.entries())
    name == Size::batch() ? void(kernels.options.batch = value)
                          : kernels.options.sizes.add({name.symbol()->text, value});
  kernels.add("step", sample.graph);
  const CompiledHeader header(kernels, compiler);

  std::map<std::string, std::vector<std::byte>> inputs;
  for (const Value& value : ir::topological_order(sample.graph)) {
    if (const auto* input = value->as<ir::op::Input>())
      inputs[input->name] = fg::check::encode(sample.inputs.at(input->name), value->element());
  }
  std::vector<void*> tensors;
  tensors.reserve(inputs.size() + sample.graph.outputs.size());
  for (auto& [name, bytes] : inputs) tensors.push_back(bytes.data());
  std::vector<std::vector<std::byte>> outputs;
  outputs.reserve(sample.graph.outputs.size());
  for (const Value& output : sample.graph.outputs)
    tensors.push_back(outputs.emplace_back(byte_count(output->type).at(sample.sizes)).data());
  header.step(tensors);

  std::vector<Reals> results;
  const auto add = [&](std::span<const std::byte> bytes, const Value& x) {
    results.push_back(fg::check::to_reals(fg::check::decode(bytes, x->element())));
  };
  for (std::size_t i = 0; i < outputs.size(); ++i) add(outputs[i], sample.graph.outputs[i]);
  const std::vector<fg::detail::NamedCell> states = fg::codegen::named_states(kernels);
  for (const ir::Update& update : sample.graph.updates) {
    const auto& cell = update.state->as<ir::op::State>()->cell;
    add(header.state(*std::ranges::find(states, cell, &fg::detail::NamedCell::cell)), update.state);
  }
  return results;
}

}  // namespace random_graphs
