// Reads a TensorProto, whose elements may be raw bytes, a list of numbers, or a part of an external file.
#pragma once

#include <charconv>
#include <filesystem>
#include <fusegrad/io/beside.hpp>
#include <fusegrad/io/stored.hpp>
#include <fusegrad/onnx/proto.hpp>
#include <fusegrad/onnx/wire.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

struct StoredTensor {
  Tensor tensor{};
  DataType type{};
  bool is_external = false;
};

class TensorReader {
 public:
  /// `file` is the model's, at `path`. All tensors together may take `max_bytes`.
  TensorReader(const InputFile& file, std::filesystem::path path, std::int64_t max_bytes)
      : file_(&file), path_(std::move(path)), max_bytes_(max_bytes) {}

  StoredTensor read(std::string_view message) {
    namespace tag = field::tensor;
    StoredTensor read{.tensor = {.name = std::string(text_field(message, tag::name))},
                      .type = data_type(integer_field(message, tag::data_type)),
                      .is_external = integer_field(message, tag::data_location) == 1};
    const std::string what = read.tensor.name.empty() ? "a constant" : "the tensor " + excerpt(read.tensor.name);
    std::vector<std::uint64_t> sizes;
    std::map<std::string_view, std::string_view> external;
    for_each_field(message, [&](const Field& field) {
      if (field.tag() == tag::dims) {
        field.for_each_integer([&](std::int64_t size) {
          if (size < 0) file_->fail(fmt::format("{} has an axis of size {}", what, size));
          if (sizes.size() == max_rank) file_->fail(fmt::format("{} has more than {} axes", what, max_rank));
          sizes.push_back(static_cast<std::uint64_t>(size));
        });
      } else if (field.tag() == tag::external_data || field.tag() == tag::metadata) {
        const Property property(field);
        if (property.key.ends_with(".folded_from")) read.tensor.folded_from = property.value;
        if (property.key == "location" || property.key == "offset" || property.key == "length")
          external[property.key] = property.value;
      }
    });
    if (!read.type.element) return read;

    const ElementType element = *read.type.element;
    const StoredArray stored{{"", element, static_cast<std::size_t>(bytes_of(element))},
                             checked_shape(*file_, sizes, what)};
    std::vector<std::byte> bytes =
        read.is_external ? external_bytes(what, external, stored.bytes()) : own_bytes(message, stored);
    if (bytes.size() != stored.bytes()) {
      file_->fail(fmt::format("{}, {}, takes {} bytes, and has {}", what, to_string(stored.type()), stored.bytes(),
                              bytes.size() < stored.bytes() ? std::to_string(bytes.size()) : "more"));
    }
    read.tensor.array = std::make_shared<const HostArray>(to_host_array(stored, std::move(bytes)));
    return read;
  }

 private:
  struct ExternalFile {
    std::string bytes;
    std::uint64_t claimed = 0;
  };

  void require_room(std::uint64_t bytes) const {
    if (std::cmp_greater(bytes, max_bytes_))
      file_->fail(fmt::format("its weights take more than max_bytes = {}", max_bytes_));
  }

  void append(std::vector<std::byte>& bytes, std::string_view more) {
    require_room(taken_ += more.size());
    const std::span<const std::byte> span = std::as_bytes(std::span(more));
    bytes.insert(bytes.end(), span.begin(), span.end());
  }

  /// In little-endian order. Memory grows with what is there, and not with what the shape announces.
  std::vector<std::byte> own_bytes(std::string_view message, const StoredArray& stored) {
    namespace tag = field::tensor;
    const std::size_t width = stored.element.bytes;
    const std::uint64_t wanted = stored.bytes();
    const bool lists_integers = !is_real(stored.element.read_as) || width == 2;  // 16-bit reals are listed as bits
    std::vector<std::byte> bytes;
    const auto append_integer = [&](std::int64_t value) {
      std::array<char, sizeof(value)> digits{};
      for (std::size_t i = 0; i < width; ++i) digits.at(i) = static_cast<char>(value >> (8 * i));
      if (bytes.size() <= wanted) append(bytes, {digits.data(), width});
    };
    for_each_field(message, [&](const Field& field) {
      const std::uint32_t number = field.tag();
      if (number == tag::raw_data) {
        append(bytes, field.text());
      } else if (!lists_integers && number == (width == sizeof(float) ? tag::float_data : tag::double_data)) {
        append(bytes, field.reals(width));
      } else if (lists_integers &&
                 (number == tag::int32_data || number == tag::int64_data || number == tag::uint64_data)) {
        field.for_each_integer(append_integer);
      }
    });
    return bytes;
  }

  std::vector<std::byte> external_bytes(const std::string& what, std::map<std::string_view, std::string_view>& place,
                                        std::uint64_t wanted) {
    const auto number = [&](std::string_view key, std::uint64_t value) {
      const std::string_view text = place[key];
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (!text.empty() && (error != std::errc() || end != text.data() + text.size()))
        file_->fail(fmt::format("{} has the {} {}, which is no whole number", what, key, excerpt(text)));
      return value;
    };
    const std::uint64_t offset = number("offset", 0);
    if (const std::uint64_t length = number("length", wanted); length != wanted)
      file_->fail(fmt::format("{} takes {} bytes, and its length is given as {}", what, wanted, length));

    const std::string_view location = place["location"];
    ExternalFile& external = open(file_beside(*file_, path_, location, what));
    if (offset > external.bytes.size() || wanted > external.bytes.size() - offset) {
      file_->fail(fmt::format("{} is cut short: {} takes {} bytes from offset {}, and the file has {}",
                              excerpt(location), what, wanted, offset, external.bytes.size()));
    }
    external.claimed += wanted;
    // Or a small file could fill the memory by being named again and again.
    if (external.claimed > external.bytes.size())
      file_->fail(fmt::format("{} overlaps other tensors in {}", what, excerpt(location)));
    std::vector<std::byte> bytes;
    append(bytes, std::string_view(external.bytes).substr(offset, wanted));
    return bytes;
  }

  ExternalFile& open(const std::filesystem::path& path) {
    const auto [entry, is_new] = external_.try_emplace(path);
    if (is_new) {
      InputFile file(path);
      require_room(opened_ += file.remaining());
      entry->second.bytes = file.read_text(file.remaining(), "the weights");
    }
    return entry->second;
  }

  const InputFile* file_;
  std::filesystem::path path_;
  std::int64_t max_bytes_;
  std::uint64_t taken_ = 0;
  std::uint64_t opened_ = 0;
  std::map<std::filesystem::path, ExternalFile> external_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
