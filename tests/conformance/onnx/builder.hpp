// Writes small ONNX files, a message at a time. The numbers are those of the fields in onnx.proto.
#pragma once

#include <cstdint>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace onnx_file {

using Names = std::vector<std::string>;
using Integers = std::vector<std::int64_t>;

inline std::string field(std::uint32_t tag, std::string_view bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(tag, bytes.data(), bytes.size());
  return message;
}
inline std::string field(std::uint32_t tag, std::int64_t number) {
  std::string message;
  protozero::pbf_writer(message).add_int64(tag, number);
  return message;
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

enum Type : std::uint8_t { float32 = 1, int8 = 3, int64 = 7, boolean = 9, float16 = 10 };

// Parts of a node.

inline std::string attribute(std::string_view name, const std::string& value) {
  return field(5, field(1, name) + value);
}
inline std::string integer(std::string_view name, std::int64_t value) {
  return attribute(name, field(3, value) + field(20, 2));
}
inline std::string text(std::string_view name, std::string_view value) {
  return attribute(name, field(4, value) + field(20, 3));
}
inline std::string subgraph(std::string_view name, const std::string& graph) {
  return attribute(name, field(6, graph) + field(20, 5));
}
inline std::string integers(std::string_view name, const Integers& values) {
  std::string list = field(20, 7);
  for (const std::int64_t value : values) list += field(8, value);
  return attribute(name, list);
}

// Parts of a graph.

inline std::string node(std::string_view type, const Names& inputs, const Names& outputs, std::string more = "") {
  for (const std::string& name : inputs) more += field(1, name);
  for (const std::string& name : outputs) more += field(2, name);
  return field(1, more + field(4, type));
}

/// `data` are its further fields.
inline std::string tensor(std::string_view name, Type type, const Integers& shape, std::string data) {
  for (const std::int64_t size : shape) data += field(1, size);
  return field(5, data + field(2, type) + field(8, name));
}
inline std::string floats(std::string_view name, const Integers& shape, const std::vector<float>& values) {
  return tensor(name, float32, shape, field(9, bytes_of(values)));
}
inline std::string longs(std::string_view name, const Integers& shape, const Integers& values) {
  return tensor(name, int64, shape, field(9, bytes_of(values)));
}
inline std::string external(std::string_view name, const Integers& shape, std::string_view location,
                            std::string_view offset = "0") {
  return tensor(name, float32, shape,
                field(13, field(1, "location") + field(2, location)) +
                    field(13, field(1, "offset") + field(2, offset)) + field(14, 1));
}

/// A size that is all digits is a number, and any other a name.
inline std::string input(std::string_view name, const Names& shape, Type type = float32) {
  std::string sizes;
  for (const std::string& size : shape) {
    const bool is_number = !size.empty() && size.find_first_not_of("0123456789") == std::string::npos;
    sizes += field(1, is_number ? field(1, std::stoll(size)) : field(2, size));
  }
  return field(11, field(1, name) + field(2, field(1, field(1, type) + field(2, sizes))));
}
inline std::string output(std::string_view name) { return field(12, field(1, name)); }

inline std::string model(const std::string& graph, std::int64_t opset = 18) {
  return field(1, 8) + field(2, "pytorch") + field(7, graph) + field(8, field(2, opset));
}

}  // namespace onnx_file
