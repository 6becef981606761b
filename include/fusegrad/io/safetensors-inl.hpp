// A file is the length of its header in 8 bytes, the header in JSON, and the tensors' bytes without gap or overlap.
#pragma once

#include <algorithm>
#include <array>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/beside.hpp>
#include <fusegrad/io/file_kind.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/io/stored.hpp>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::safetensors {

using Json = nlohmann::json;

inline constexpr std::uint64_t max_header_bytes = 100'000'000;  // the format's own limit
inline constexpr const char* metadata_key = "__metadata__";
inline constexpr std::array<StoredElement, 13> elements{{{"BOOL", ElementType::boolean, 1},
                                                         {"U8", ElementType::uint8, 1, false},
                                                         {"I32", ElementType::int32, 4},
                                                         {"U32", ElementType::uint32, 4, false},
                                                         {"I64", ElementType::int64, 8},
                                                         {"F16", ElementType::float16, 2},
                                                         {"BF16", ElementType::bfloat16, 2},
                                                         {"F32", ElementType::float32, 4},
                                                         {"F64", ElementType::float64, 8},
                                                         {"I8", ElementType::int32, 1},
                                                         {"I16", ElementType::int32, 2},
                                                         {"U16", ElementType::int32, 2, false},
                                                         {"U64", ElementType::int64, 8, false}}};

inline std::string tensor_named(std::string_view name) { return "the tensor " + excerpt(name); }

struct Entry {
  std::string name;
  StoredArray stored;
  std::pair<std::uint64_t, std::uint64_t> offsets;
};

inline Entry parse_entry(const InputFile& file, const std::string& name, const Json& json) {
  const std::string what = tensor_named(name);
  const auto counts = [&](const char* key) {
    const Json list = json.value(key, Json());
    if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number_unsigned)) {
      file.fail(fmt::format("{} needs \"{}\" to be a list of whole numbers, none negative", what, key));
    }
    return list.get<std::vector<std::uint64_t>>();
  };
  const Json dtype = json.value("dtype", Json());
  if (!dtype.is_string()) file.fail(fmt::format("{} has no \"dtype\"", what));
  const auto code = dtype.get<std::string>();
  const StoredElement* element = find_element(elements, code);
  if (element == nullptr) file.fail(fmt::format("{} has the unsupported dtype {}", what, excerpt(code)));

  const StoredArray stored{*element, checked_shape(file, counts("shape"), what)};
  const std::vector<std::uint64_t> offsets = counts("data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0] || offsets[1] - offsets[0] != stored.bytes()) {
    file.fail(fmt::format("{}, {}{}, takes {} bytes, and its data_offsets are [{}]", what, code,
                          to_string(stored.shape), stored.bytes(), fmt::join(offsets, ", ")));
  }
  return {name, stored, {offsets[0], offsets[1]}};
}

/// Takes each member of the header from the parser as soon as it is complete. So no tree of the whole is built, and a
/// name that comes twice is seen.
class Header {
 public:
  explicit Header(InputFile& file) : file_(file) {
    const std::uint64_t length = file.read_little_endian(8, "the length of the header");
    if (length > max_header_bytes) {
      file.fail(fmt::format(
          "it is no safetensors file: it does not start with the length of a header, which is at most {} bytes",
          max_header_bytes));
    }
    const std::string text = file.read_text(length, "the header");
    if (!text.starts_with('{')) file.fail("it is no safetensors file: its header does not start with {");
    try {
      [[maybe_unused]] const Json emptied = Json::parse(text, std::bind_front(&Header::keep, this));
    } catch (const Json::exception& error) {
      file.fail(fmt::format("its header is not JSON: {:.200}", error.what()));
    }
  }

  std::vector<Entry> entries;
  decltype(Safetensors::metadata) metadata;

 private:
  using Event = Json::parse_event_t;

  bool keep(int depth, Event event, const Json& json) {
    constexpr std::size_t max_parts = 1000;
    if (depth == 0) return true;
    if (depth > 1) {
      const bool is_metadata = name_ == metadata_key;
      if (is_metadata && !json.is_string()) file_.fail("its metadata hold something other than text");
      if (!is_metadata && ++parts_ > max_parts) {
        file_.fail(fmt::format("the description of {} has more than {} parts", tensor_named(name_), max_parts));
      }
    } else if (event == Event::key) {
      name_ = json.get<std::string>();
      parts_ = 0;
      if (!names_.insert(name_).second) file_.fail(fmt::format("its header names {} twice", excerpt(name_)));
    } else if (event == Event::object_end) {
      if (name_ == metadata_key) {
        json.get_to(metadata);
      } else {
        entries.push_back(parse_entry(file_, name_, json));
      }
      return false;
    } else if (event != Event::object_start && (name_ != metadata_key || !json.is_null())) {
      file_.fail(fmt::format("{} in its header is not a JSON object", excerpt(name_)));
    }
    return true;
  }

  const InputFile& file_;
  std::set<std::string> names_;
  std::string name_;
  std::size_t parts_ = 0;
};

inline Json describe(const HostArray& array, std::uint64_t offset) {
  Json shape = Json::array();
  for (const Size size : array.type.shape) shape.push_back(size.factor());
  return {{"dtype", std::string(std::ranges::find(elements, array.type.element, &StoredElement::read_as)->code)},
          {"shape", std::move(shape)},
          {"data_offsets", {offset, offset + array.bytes.size()}}};
}

inline Safetensors read_one(InputFile& file) {
  require_kind(file, file_kind::safetensors);
  Header header(file);
  std::ranges::sort(header.entries, {}, &Entry::offsets);

  Safetensors contents{.metadata = std::move(header.metadata)};
  std::uint64_t offset = 0;
  for (const Entry& entry : header.entries) {
    const std::string what = tensor_named(entry.name);
    if (entry.offsets.first != offset) {
      file.fail(
          fmt::format("{} starts at offset {}, and the data before it end at {}", what, entry.offsets.first, offset));
    }
    contents.tensors.emplace(entry.name, read_elements(file, entry.stored, what));
    offset = entry.offsets.second;
  }
  if (file.remaining() > 0) file.fail(fmt::format("it goes on for {} bytes after its last tensor", file.remaining()));
  return contents;
}

/// The file of each tensor, from the index's `weight_map`. Nothing else of the index is kept.
inline std::map<std::string, std::string> read_index(InputFile& file) {
  constexpr int max_depth = 64;
  if (file.remaining() > max_header_bytes)
    file.fail(fmt::format("it is over the limit for an index, {} bytes", max_header_bytes));
  std::map<std::string, std::string> shard_of;
  bool in_map = false;
  std::string name;
  const auto keep = [&](int depth, Json::parse_event_t event, const Json& json) {
    if (depth > max_depth) file.fail(fmt::format("it is nested more than {} deep", max_depth));
    const bool is_key = event == Json::parse_event_t::key;
    if (depth == 1 && is_key) in_map = json == "weight_map";
    if (depth == 2 && in_map && is_key) name = json.get<std::string>();
    if (depth == 2 && in_map && !is_key &&
        (!json.is_string() || !shard_of.emplace(name, json.get<std::string>()).second))
      file.fail(fmt::format("its weight_map does not name exactly one file for {}", tensor_named(name)));
    return depth == 0 || (in_map && (depth == 1 || is_key));
  };
  try {
    [[maybe_unused]] const Json emptied = Json::parse(file.read_text(file.remaining(), "the index"), keep);
  } catch (const Json::exception& error) {
    file.fail(fmt::format("it is not JSON: {:.200}", error.what()));
  }
  if (shard_of.empty()) file.fail("it is an index of shards without a tensor in its weight_map");
  return shard_of;
}

/// The index decides where each tensor comes from, and must list all that its shards hold.
inline Safetensors read_shards(InputFile& index, const std::filesystem::path& path) {
  const std::map<std::string, std::string> shard_of = read_index(index);
  std::map<std::string, std::filesystem::path> paths;
  std::map<std::filesystem::path, Safetensors> shards;
  Safetensors all;
  for (const auto& [name, location] : shard_of) {
    if (!paths.contains(location)) paths.emplace(location, file_beside(index, path, location, tensor_named(name)));
    const auto [shard, is_new] = shards.try_emplace(paths.at(location));
    if (is_new) {
      InputFile file(shard->first);
      shard->second = read_one(file);
      all.metadata.merge(shard->second.metadata);
    }
    if (!all.tensors.insert(shard->second.tensors.extract(name)).inserted)
      index.fail(fmt::format("{} is not in {}, where its weight_map puts it", tensor_named(name), excerpt(location)));
  }
  for (const auto& [location, shard] : paths) {
    for (const auto& [name, array] : shards.at(shard).tensors) {
      if (!shard_of.contains(name))
        index.fail(fmt::format("its weight_map lacks {} of {}", tensor_named(name), excerpt(location)));
    }
  }
  return all;
}

}  // namespace detail::safetensors

FUSEGRAD_FUNC Safetensors read_safetensors(const std::filesystem::path& path) {
  namespace format = detail::safetensors;
  detail::InputFile file(path);
  const std::optional<detail::FileKind> kind = detail::kind_of_file(file.peek(detail::file_kind_bytes));
  // Long metadata may come before the weight_map of an index, which then starts like any JSON.
  const bool is_index = kind && (kind->name == detail::file_kind::shard_index.name ||
                                 (kind->name == detail::file_kind::json.name && path.stem().extension() == ".index"));
  return is_index ? format::read_shards(file, path) : format::read_one(file);
}

FUSEGRAD_FUNC void write_safetensors(const std::filesystem::path& path, const Safetensors& contents) {
  namespace format = detail::safetensors;
  detail::AtomicFile file(path);
  format::Json header = format::Json::object();
  if (!contents.metadata.empty()) header[format::metadata_key] = contents.metadata;

  // With the widest elements first, after a header padded to 8 bytes, each tensor is aligned for those who map it.
  std::vector<const HostArray*> order;
  std::uint64_t offset = 0;
  for (const std::int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, array] : contents.tensors) {
      if (bytes_of(array.type.element) != width) continue;
      if (name == format::metadata_key) file.fail(fmt::format("no tensor can have the name \"{}\"", name));
      detail::require_storable(file, array, format::tensor_named(name));
      header[name] = format::describe(array, offset);
      order.push_back(&array);
      offset += array.bytes.size();
    }
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const format::Json::exception& error) {
    file.fail(fmt::format("names and metadata must be UTF-8: {}", error.what()));
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > format::max_header_bytes) {
    file.fail(fmt::format("its header takes {} bytes, and the limit is {}", text.size(), format::max_header_bytes));
  }

  file.write_little_endian(text.size(), 8);
  file.write_text(text);
  for (const HostArray* array : order) detail::write_elements(file, *array);
  file.commit();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
