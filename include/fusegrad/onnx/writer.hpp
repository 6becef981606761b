// Writes a model again with other values in its initializers. All else is copied as it was read.
#pragma once

#include <filesystem>
#include <fusegrad/io/stored.hpp>
#include <fusegrad/onnx/proto.hpp>
#include <protozero/pbf_writer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

class Writer {
 public:
  Writer(const std::filesystem::path& path, bool external_weights) : file_(path) {
    if (!external_weights) return;
    const std::filesystem::path beside = std::filesystem::path(path) += ".data";
    const std::u8string name = beside.filename().u8string();
    location_.assign(name.begin(), name.end());
    weights_.emplace(beside);
  }

  /// `value_of` gives the elements of each initializer.
  void write(const Model& model, const std::function<HostArray(const Tensor&)>& value_of) && {
    if (model.has_external_constants) {
      file_.fail(
          "the model has attributes or subgraphs with tensors in external files, which the copy would lose: save the "
          "original with only its initializers external");
    }
    std::string graph = model.graph.rest;
    for (const Node& node : model.graph.nodes) add(graph, field::graph::node, spell(node));
    for (const Tensor& tensor : model.graph.initializers)
      add(graph, field::graph::initializer, spell(tensor, value_of(tensor)));

    // Before version 4 each initializer had to be an input too, which those that were untied are not.
    std::string message;
    protozero::pbf_writer(message).add_int64(field::model::ir_version, std::max<std::int64_t>(model.ir_version, 4));
    add(message, field::model::graph, graph);
    file_.write_text(message);
    file_.write_text(model.rest);
    if (weights_) weights_->commit();
    file_.commit();
  }

 private:
  /// Smaller tensors stay in the model, since shape inference reads no external file.
  static constexpr std::size_t least_external_bytes = 1024;

  void add(std::string& message, std::uint32_t tag, std::string_view bytes) const {
    if (message.size() + bytes.size() > max_message_bytes)
      file_.fail("it would be over 2 GiB, which no protocol buffer can be: pass {.external_weights = true}");
    protozero::pbf_writer(message).add_bytes(tag, bytes.data(), bytes.size());
  }

  void add_property(std::string& message, std::uint32_t tag, std::string_view key, std::string_view value) const {
    std::string entry;
    add(entry, 1, key);
    add(entry, 2, value);
    add(message, tag, entry);
  }

  [[nodiscard]] std::string spell(const Node& node) const {
    std::string message;
    for (const std::string& input : node.inputs) add(message, field::node::input, input);
    return message + node.rest;
  }

  std::string spell(const Tensor& tensor, HostArray array) {
    namespace tag = field::tensor;
    std::string message;
    for (const Size size : array.type.shape) protozero::pbf_writer(message).add_int64(tag::dims, size.number());
    const auto* const type = std::ranges::find(data_types, std::optional(array.type.element), &DataType::element);
    protozero::pbf_writer(message).add_int64(tag::data_type, type - data_types.data());
    add(message, tag::name, tensor.name);
    if (!tensor.folded_from.empty())
      add_property(message, tag::metadata, "pkg.onnxscript.optimizer.folded_from", tensor.folded_from);

    reorder_bytes(array.bytes, static_cast<std::size_t>(bytes_of(array.type.element)), std::endian::little);
    if (!weights_ || array.bytes.size() < least_external_bytes) {
      add(message, tag::raw_data, {reinterpret_cast<const char*>(array.bytes.data()), array.bytes.size()});
      return message;
    }
    protozero::pbf_writer(message).add_int64(tag::data_location, 1);
    add_property(message, tag::external_data, "location", location_);
    add_property(message, tag::external_data, "offset", std::to_string(offset_));
    add_property(message, tag::external_data, "length", std::to_string(array.bytes.size()));
    weights_->write(array.bytes);
    offset_ += array.bytes.size();
    return message;
  }

  AtomicFile file_;
  std::optional<AtomicFile> weights_;
  std::string location_;
  std::uint64_t offset_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
