// Reads a ModelProto within limits on memory and nesting, and checks that each value is defined once, before its uses.
#pragma once

#include <bit>
#include <fusegrad/io/file_kind.hpp>
#include <fusegrad/onnx/tensor_reader.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

class Reader {
 public:
  Reader(InputFile& file, const std::filesystem::path& path, std::int64_t max_bytes)
      : file_(&file), tensors_(file, path, max_bytes), max_bytes_(max_bytes) {}

  Model read() && {
    require_kind(*file_, file_kind::onnx);
    if (file_->remaining() == 0) file_->fail("it is empty");
    if (file_->remaining() > max_message_bytes) file_->fail("it is over 2 GiB, which no protocol buffer can be");
    if (std::cmp_greater(file_->remaining(), max_bytes_))
      file_->fail(fmt::format("it is over max_bytes = {}", max_bytes_));
    try {
      read_model(file_->read_text(file_->remaining(), "the model"));
    } catch (const protozero::end_of_buffer_exception&) {
      file_->fail("it is cut short or damaged: a field is longer than what is left of its message");
    } catch (const protozero::exception&) {
      file_->fail("it is damaged, or no ONNX model: its bytes are not the fields of one");
    }
    require_defined(model_.graph);
    return std::move(model_);
  }

 private:
  static constexpr int max_depth = 16;

  void read_model(std::string_view message) {
    namespace tag = field::model;
    for_each_field(message, [&](const Field& field) {
      if (field.tag() == tag::opset_import && is_default_domain(text_field(field.text(), 1)))
        model_.opset = integer_field(field.text(), 2);
      if (field.tag() == tag::functions) model_.has_functions = true;
      if (field.tag() != tag::graph && field.tag() != tag::ir_version) model_.rest += field.whole();
    });
    model_.ir_version = integer_field(message, tag::ir_version);
    model_.producer = text_field(message, tag::producer_name);
    model_.graph = read_graph(text_field(message, tag::graph), 0);
    if (model_.graph.outputs.empty()) file_->fail("it is cut short, or no ONNX model: it has no graph with a result");
    const auto is_standard = [](const Node& node) { return node.type.find('.') == std::string::npos; };
    if (model_.opset < 1 && (model_.graph.nodes.empty() || std::ranges::any_of(model_.graph.nodes, is_standard)))
      file_->fail("it is cut short or damaged: it names no opset");
  }

  static bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

  /// Two bytes of the file can ask for an item, so each is paid for. A vector may hold room for twice its items.
  template <std::movable T>
  void add(std::vector<T>& items, std::type_identity_t<T> item) {
    structure_bytes_ += 2 * sizeof(T);
    if (std::cmp_greater(structure_bytes_, max_structure_bytes))
      file_->fail(fmt::format("its nodes, names and attributes need more than {} MiB", max_structure_bytes >> 20));
    items.push_back(std::move(item));
  }

  Graph read_graph(std::string_view message, int depth) {
    namespace tag = field::graph;
    if (depth > max_depth) file_->fail(fmt::format("its graphs are nested more than {} deep", max_depth));
    Graph graph;
    for_each_field(message, [&](const Field& field) {
      switch (field.tag()) {
        case tag::node: add(graph.nodes, read_node(field.text(), depth)); return;
        case tag::initializer: add(graph.initializers, read_tensor(field.text(), depth == 0)); return;
        case tag::input: add(graph.inputs, read_port(field.text())); break;
        case tag::output: add(graph.outputs, read_port(field.text())); break;
        case tag::sparse_initializer: model_.unsupported.emplace("sparse tensors", "an initializer"); break;
        case tag::metadata:
          if (const Property note(field); note.key.ends_with(".graph_signature")) graph.signature = note.value;
          break;
        default: break;
      }
      if (depth == 0) graph.rest += field.whole();
    });
    std::set<std::string_view> initialized;
    for (const Tensor& tensor : graph.initializers) initialized.insert(tensor.name);
    std::erase_if(graph.inputs, [&](const Port& input) { return initialized.contains(input.name); });
    return graph;
  }

  Node read_node(std::string_view message, int depth) {
    namespace tag = field::node;
    Node node{.name = std::string(text_field(message, tag::name)),
              .type = std::string(text_field(message, tag::op_type))};
    if (const std::string_view domain = text_field(message, tag::domain); !is_default_domain(domain))
      node.type = fmt::format("{}.{}", domain, node.type);
    for_each_field(message, [&](const Field& field) {
      switch (field.tag()) {
        case tag::input: add(node.inputs, std::string(field.text())); return;
        case tag::output: add(node.outputs, std::string(field.text())); break;
        case tag::attribute: add(node.attributes, read_attribute(field.text(), depth)); break;
        default: break;
      }
      if (depth == 0) node.rest += field.whole();
    });
    return node;
  }

  Attribute read_attribute(std::string_view message, int depth) {
    namespace tag = field::attribute;
    Attribute attribute;
    for_each_field(message, [&](const Field& field) {
      switch (field.tag()) {
        case tag::name: attribute.name = field.text(); break;
        case tag::f:
        case tag::floats: add_floats(attribute.reals, field.reals(sizeof(float))); break;
        case tag::i:
        case tag::ints: field.for_each_integer([&](std::int64_t value) { add(attribute.integers, value); }); break;
        case tag::s:
        case tag::strings: add(attribute.texts, std::string(field.text())); break;
        case tag::t: attribute.array = read_tensor(field.text(), false).array; break;
        case tag::g: attribute.graph = std::make_shared<const Graph>(read_graph(field.text(), depth + 1)); break;
        default: break;
      }
    });
    return attribute;
  }

  void add_floats(std::vector<double>& reals, std::string_view bytes) {
    for (; !bytes.empty(); bytes.remove_prefix(sizeof(float)))
      add(reals, std::bit_cast<float>(static_cast<std::uint32_t>(little_endian(bytes.substr(0, sizeof(float))))));
  }

  Tensor read_tensor(std::string_view message, bool is_weight) {
    StoredTensor stored = tensors_.read(message);
    if (stored.is_external && !is_weight) model_.has_external_constants = true;
    if (!stored.type.element) refuse(stored.type, stored.tensor.name);
    return std::move(stored.tensor);
  }

  void refuse(const DataType& type, const std::string& tensor) {
    model_.unsupported.emplace(fmt::format("the element type {}", type.name),
                               tensor.empty() ? "a constant" : "tensor " + excerpt(tensor));
  }

  /// A ValueInfoProto. Those of a subgraph may lack a type.
  Port read_port(std::string_view message) {
    Port port{.name = std::string(text_field(message, 1))};
    const std::string_view type = text_field(message, 2);
    const std::string_view tensor = text_field(type, 1);
    if (tensor.empty() && !type.empty())
      model_.unsupported.emplace("sequences, maps and optional values", "value " + excerpt(port.name));
    if (const std::int64_t number = integer_field(tensor, 1); number != 0) {
      port.element = data_type(number).element;
      if (!port.element) refuse(data_type(number), port.name);
    }
    for_each_field(tensor, [&](const Field& field) {
      if (field.tag() == 2) port.shape = read_shape(field.text(), port.name);
    });
    return port;
  }

  std::vector<Dimension> read_shape(std::string_view message, const std::string& name) {
    std::vector<Dimension> shape;
    for_each_field(message, [&](const Field& field) {
      if (field.tag() != 1) return;
      if (shape.size() == max_rank) file_->fail(fmt::format("{} has more than {} axes", excerpt(name), max_rank));
      const std::int64_t size = integer_field(field.text(), 1, -1);  // which is also how some exporters say "any"
      add(shape, size >= 0 ? Dimension(size) : Dimension(std::string(text_field(field.text(), 2))));
    });
    return shape;
  }

  /// This also rules out cycles.
  void require_defined(const Graph& graph) {
    scopes_.emplace_back();
    for (const Port& input : graph.inputs) define(input.name);
    for (const Tensor& tensor : graph.initializers) define(tensor.name);
    for (const Node& node : graph.nodes) {
      for (const std::string& input : node.inputs) {
        if (!input.empty() && !is_defined(input))
          file_->fail(fmt::format("{} reads {}, which nothing before it gives", node.label(), excerpt(input)));
      }
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) require_defined(*attribute.graph);
      }
      for (const std::string& output : node.outputs) {
        if (!output.empty()) define(output);
      }
    }
    for (const Port& output : graph.outputs) {
      if (!is_defined(output.name)) file_->fail(fmt::format("nothing gives the result {}", excerpt(output.name)));
    }
    scopes_.pop_back();
  }

  void define(std::string_view name) {
    if (name.empty()) file_->fail("one of its inputs or initializers has no name");
    if (!scopes_.back().insert(name).second) file_->fail(fmt::format("it defines {} twice", excerpt(name)));
  }

  /// Sparse initializers are not read, and the error about those is the one to give.
  [[nodiscard]] bool is_defined(std::string_view name) const {
    return model_.unsupported.contains("sparse tensors") ||
           std::ranges::any_of(scopes_, [&](const auto& scope) { return scope.contains(name); });
  }

  InputFile* file_;
  TensorReader tensors_;
  std::int64_t max_bytes_;
  std::uint64_t structure_bytes_ = 0;
  Model model_;
  std::vector<std::set<std::string_view>> scopes_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
