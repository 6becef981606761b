// An ONNX file as plain data: those of its messages and fields that the importer uses.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/host_array.hpp>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

inline constexpr std::int64_t newest_opset = 23;
inline constexpr std::size_t max_rank = 32;
/// Protocol buffers end here. Larger models keep their weights in external files.
inline constexpr std::uint64_t max_message_bytes = (std::uint64_t{1} << 31U) - 1;
/// The memory for all that is not the elements of the file's tensors.
inline constexpr std::int64_t max_structure_bytes = std::int64_t{256} << 20;

/// The numbers of the fields in onnx.proto.
namespace field {
namespace model {
enum : std::uint8_t { ir_version = 1, producer_name = 2, graph = 7, opset_import = 8, functions = 25 };
}
namespace graph {
enum : std::uint8_t { node = 1, initializer = 5, input = 11, output = 12, sparse_initializer = 15, metadata = 16 };
}
namespace node {
enum : std::uint8_t { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7 };
}
namespace attribute {
enum : std::uint8_t { name = 1, f, i, s, t, g, floats, ints, strings };
}
namespace tensor {
enum : std::uint8_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  external_data = 13,
  data_location = 14,
  metadata = 16
};
}
}  // namespace field

struct DataType {
  std::string_view name;
  std::optional<ElementType> element{};  ///< None if it is not supported.
};

/// By their numbers in `TensorProto.DataType`.
inline constexpr auto data_types = std::to_array<DataType>({{"undefined"},
                                                            {"float32", ElementType::float32},
                                                            {"uint8", ElementType::uint8},
                                                            {"int8"},
                                                            {"uint16"},
                                                            {"int16"},
                                                            {"int32", ElementType::int32},
                                                            {"int64", ElementType::int64},
                                                            {"string"},
                                                            {"bool", ElementType::boolean},
                                                            {"float16", ElementType::float16},
                                                            {"float64", ElementType::float64},
                                                            {"uint32", ElementType::uint32},
                                                            {"uint64"},
                                                            {"complex64"},
                                                            {"complex128"},
                                                            {"bfloat16", ElementType::bfloat16}});

inline DataType data_type(std::int64_t number) {
  if (number < 0 || number >= std::ssize(data_types)) return {"of 8 bits or fewer"};
  return data_types.at(static_cast<std::size_t>(number));
}

enum class Role : std::uint8_t {
  constant,
  parameter,
  statistic,  ///< State that no optimizer trains.
};

struct Tensor {
  std::string name{};
  std::shared_ptr<const HostArray> array{};  ///< Null if its element type is not supported.
  std::string folded_from{};                 ///< The exporter's list of the tensors that it has computed this one from.
  Role role = Role::constant;
};

struct Graph;

/// A single number or text is a list of one.
struct Attribute {
  std::string name{};
  std::vector<std::int64_t> integers{};
  std::vector<double> reals{};
  std::vector<std::string> texts{};
  std::shared_ptr<const HostArray> array{};
  std::shared_ptr<const Graph> graph{};
};

struct Node {
  std::string name{};
  std::string type{};                 ///< With its domain in front, unless that is the default one.
  std::vector<std::string> inputs{};  ///< An empty name leaves one out.
  std::vector<std::string> outputs{};
  std::vector<Attribute> attributes{};
  std::string rest{};  ///< In the main graph: all its fields but the inputs, as they were read.

  /// Null if there is none.
  [[nodiscard]] const Attribute* find(std::string_view attribute) const {
    const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
    return found == attributes.end() ? nullptr : &*found;
  }

  [[nodiscard]] std::string label() const {
    if (!name.empty()) return "node " + excerpt(name);
    return outputs.empty() ? "a node without a name" : "the node that gives " + excerpt(outputs[0]);
  }
};

/// A number, or a name. The name is empty if the file says nothing of the axis.
using Dimension = std::variant<std::int64_t, std::string>;

struct Port {
  std::string name{};
  std::optional<ElementType> element{};
  std::optional<std::vector<Dimension>> shape{};
};

struct Graph {
  std::vector<Port> inputs{};  ///< Without those that have an initializer.
  std::vector<Port> outputs{};
  std::vector<Tensor> initializers{};
  std::vector<Node> nodes{};
  std::string signature{};  ///< What `torch.export` says of the module's parameters and buffers.
  std::string rest{};       ///< In the main graph: all its fields but the nodes and the initializers.
};

struct Model {
  std::int64_t ir_version = 0;
  std::int64_t opset = 0;
  std::string producer{};
  Graph graph{};
  bool has_functions = false;
  bool has_external_constants = false;  ///< Other tensors than the main graph's initializers lie in external files.
  std::string rest{};                   ///< All its fields but the version and the graph.
  /// What the model uses and the importer lacks, each with the first place that uses it.
  std::map<std::string, std::string> unsupported{};

  [[nodiscard]] bool is_from_pytorch() const { return producer == "pytorch"; }
};

/// Visits the nodes of the graph, and those of the graphs in their attributes.
inline void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) for_each_node(*attribute.graph, visit);
    }
  }
}

/// Whether all elements have the same bits.
inline bool is_uniform(const HostArray& array) {
  const std::int64_t width = bytes_of(array.type.element);
  return array.bytes.empty() || std::equal(array.bytes.begin() + width, array.bytes.end(), array.bytes.begin());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
