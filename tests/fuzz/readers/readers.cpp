// Gives libFuzzer's bytes to the reader that FUSEGRAD_READER names, as a file in FUSEGRAD_FOLDER. A reader may refuse
// them with `bad_file`. What it does read must make sense, and survive being written and read again.
#include <zlib.h>

#include <cstdlib>
#include <fstream>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/idx.hpp>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/npz.hpp>
#include <fusegrad/io/onnx.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/io/tuning.hpp>
#include <fusegrad/runtime/detail/disk_cache.hpp>

namespace {

namespace fg = fusegrad;
using Path = std::filesystem::path;
using namespace std::string_view_literals;

const Path folder = fg::detail::environment("FUSEGRAD_FOLDER");
const Path again = folder / "again";
const fg::detail::DiskCache cache(folder, 1 << 20);
const Path sample = cache.path_of("key");

void require(bool holds) {
  if (!holds) std::abort();
}

void put(const Path& path, std::string_view bytes) { std::ofstream(path, std::ios::binary) << bytes; }

void refusable(const std::invocable auto& action) try { action(); } catch (const fg::Error& error) {
  require(error.code() == fg::ErrorCode::bad_file);
}

void require_whole(const fg::HostArray& array) { require(byte_count(array.type) == std::ssize(array.bytes)); }

fg::HostArray matrix() { return fg::HostArray::of(std::vector{1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F}, {2, 3}); }

void seed_safetensors(const Path& corpus) {
  fg::write_safetensors(corpus / "a", {{{"w", matrix()}, {"b", matrix().as<std::int64_t>()}}, {{"format", "pt"}}});
}
void try_safetensors() {
  const fg::Safetensors contents = fg::read_safetensors(sample);
  for (const auto& tensor : contents.tensors) require_whole(tensor.second);
  fg::write_safetensors(again, contents);
  require(fg::read_safetensors(again) == contents);
}

void seed_npy(const Path& corpus) {
  fg::write_npy(corpus / "a", matrix());
  put(corpus / "b", "\x93NUMPY\x02\0\x33\0\0\0{'descr':'>i2','fortran_order':True,'shape':(2,2),}12345678"sv);
}
void try_npy() {
  const fg::HostArray array = fg::read_npy(sample);
  require_whole(array);
  fg::write_npy(again, array);
  require(fg::read_npy(again) == array);
}

void seed_shards(const Path& corpus) {
  fg::write_safetensors(folder / "1", {{{"w", matrix()}, {"b", matrix()}}});
  fg::write_safetensors(folder / "2", {{{"v", matrix()}}});
  put(corpus / "a", R"({"metadata": {"total_size": 72}, "weight_map": {"b": "1", "v": "2", "w": "1"}})");
}

/// The directory and the member of a zip archive, without compression.
void seed_npz(const Path& corpus) {
  const std::string bytes("\x93NUMPY\1\0\x30\0{'descr':'|u1','fortran_order':False,'shape':()}7"sv);
  const auto word = [](std::uint64_t value) { return std::string(reinterpret_cast<const char*>(&value), 4); };
  const std::string facts = word(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size())) +
                            word(bytes.size()) + word(bytes.size()) + word(5);
  const std::string member = "PK\3\4" + std::string(10, '\0') + facts + "x.npy" + bytes;
  put(corpus / "a", member + "PK\1\2" + std::string(12, '\0') + facts + std::string(14, '\0') + "x.npy" + "PK\5\6" +
                        word(0) + word(0x10001) + word(51) + word(member.size()) + word(0));
  require(fg::read_npz(corpus / "a").size() == 1);
}
void try_npz() {
  for (const auto& array : fg::read_npz(sample)) require_whole(array.second);
}

/// run.sh adds the standard's cases.
void seed_onnx(const Path& corpus) {
  const Path policy = Path(__FILE__).parent_path() / "../../conformance/onnx/policy.onnx";
  fg::write_onnx(folder / "external", fg::read_onnx(policy), {.external_weights = true});
  copy_file(folder / "external", corpus / "a");
}
/// A model that is read may still be unsupported, or break the rules of its operators when it is called.
void try_onnx() try {
  const fg::AnyOnnxModel model = fg::read_onnx(sample);
  require(!model.describe().empty());
  fg::write_onnx(again, model);
  require(fg::read_onnx(again, {.untie = false}).inputs().size() == model.inputs().size());
  // Vectors of integers become constants, so that the operators that take shapes get past them.
  std::vector<fg::ir::Value> inputs;
  for (const auto& [name, element, shape] : model.inputs()) {
    const fg::TensorType type{shape.value_or(fg::Dims()), element};
    const bool is_setting = !inputs.empty() && type.shape.size() < 2;
    inputs.push_back(is_setting ? fg::ir::constant(std::ssize(name) - 2, type) : fg::ir::input(name, type));
  }
  require(!model.results(inputs).all().empty());
} catch (const fg::Error& error) {
  require(error.code() != fg::ErrorCode::internal);
}

void put_gzipped(const Path& path, std::string_view bytes) {
  gzFile packed = gzopen(path.c_str(), "wb");
  gzwrite(packed, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(packed);
}

void seed_idx(const Path& corpus) {
  const std::string_view bytes = "\0\0\x0b\x02\0\0\0\x02\0\0\0\x01\x01\x02\xff\xfe"sv;
  put(corpus / "a", bytes);
  put_gzipped(corpus / "b", bytes);
}
void try_idx() { require_whole(fg::read_idx(sample)); }

void seed_csv(const Path& corpus) {
  put(corpus / "a", "\xEF\xBB\xBF\"a\",\"b,c\",d\r\n1,2.5,x\r\n\"3\",-4e-1,\"y\"\"\"\r\n");
  put(corpus / "b", "Title\n\n# note\nsize;price\n1.234,5;NA\n1 234;true\nTotal;3\n");
  put(corpus / "c",
      "\xFF\xFE"
      "1\0\t\0"
      "2\0\n\0"
      "3\0\t\0"
      "4\0"sv);
  put_gzipped(corpus / "d", "a,b\n1,2\n");
}
void try_csv() {
  const fg::Table table = fg::read_csv(sample);
  for (const std::string& name : std::span(table.columns()).first(std::min<std::size_t>(table.columns().size(), 4))) {
    refusable([&] { require(table.numbers({name}).type.shape == fg::Dims{table.rows(), 1}); });
    refusable([&] { require_whole(table.numbers<std::int64_t>({name})); });
    refusable([&] { require_whole(table.labels(name).indices); });
    refusable([&] { static_cast<void>(table.is_numeric(name)); });
  }
}

void seed_tuning(const Path& corpus) { put(corpus / "a", "fusegrad tuning 1\nproduct 64 128 3 1\n"); }
void try_tuning() {
  const fg::Tuning tuning = fg::read_tuning(sample);
  fg::write_tuning(again, tuning);
  require(fg::read_tuning(again).choices.size() == tuning.choices.size());
}

void seed_cache(const Path& corpus) {
  cache.store("key", "a binary of some length");
  std::filesystem::rename(sample, corpus / "a");
}
void try_cache() {
  // The fuzzer sees what is compared, and so can forge a checksum. The binary must then be the end of the file.
  const std::optional<std::string> binary = cache.load("key");
  fg::detail::InputFile file(sample);
  require(file.read_text(file.remaining(), "all").ends_with(binary.value_or("")));
}

struct Reader {
  std::string_view name;
  void (*seed)(const Path& corpus);
  void (*read)();
};

const Reader& reader() {
  static constexpr std::array<Reader, 9> readers{{{"safetensors", seed_safetensors, try_safetensors},
                                                  {"shards", seed_shards, try_safetensors},
                                                  {"npz", seed_npz, try_npz},
                                                  {"onnx", seed_onnx, try_onnx},
                                                  {"npy", seed_npy, try_npy},
                                                  {"idx", seed_idx, try_idx},
                                                  {"csv", seed_csv, try_csv},
                                                  {"tuning", seed_tuning, try_tuning},
                                                  {"cache", seed_cache, try_cache}}};
  static const auto* const chosen =
      std::ranges::find(readers, fg::detail::environment("FUSEGRAD_READER"), &Reader::name);
  require(chosen != readers.end());
  return *chosen;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int*, char***) {
  reader().seed(folder / "corpus");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  put(sample, {bytes, size});
  refusable(reader().read);
  return 0;
}
// NOLINTEND(readability-identifier-naming)
