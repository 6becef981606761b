#include "cpp_writer.hpp"

#include <algorithm>
#include <cstring>
#include <fusegrad/core/format.hpp>
#include <fusegrad/program/serial/generate.hpp>

#include "cpp_form.hpp"
#include "cpp_prelude.hpp"
#include "spelling.hpp"
#include "variants.hpp"

namespace fusegrad::codegen {
namespace {

/// As memory holds it. 16-bit reals are their bits.
std::string_view stored_type(ElementType element) {
  constexpr std::array names{"std::uint8_t", "std::uint8_t", "std::int32_t",  "std::uint32_t", "std::int64_t",
                             "float",        "double",       "std::uint16_t", "std::uint16_t"};
  return names.at(static_cast<std::size_t>(element));
}

/// Unsigned integers of the elements' width, so that the text suits either byte order.
std::string bits_of(std::span<const std::byte> bytes, std::size_t width) {
  constexpr std::size_t line = 10;
  std::string text;
  for (std::size_t i = 0; i < bytes.size() / width; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    text += fmt::format("{}{:#x},", i % line == 0 ? "\n   " : "", bits);
  }
  return text;
}

class CppWriter {
 public:
  CppWriter(const Kernels& kernels, std::string_view name)
      : kernels_(&kernels),
        class_(Scope().camel_case(name)),
        detail_(Scope().snake_case(std::string(name) + " detail")) {
    Scope members{class_, "find", "get", "holds", "prepare", "reset", "set", "tensors"};
    for (const Kernels::Entry& entry : kernels.entries()) {
      if (!entry.options.cpp_header) continue;
      detail::within([&] { return fmt::format("entry point \"{}\" cannot be part of the C++ header", entry.name); },
                     [&] { add_entry(entry, members.snake_case(entry.name)); });
    }
    if (entries_.empty()) throw Error(ErrorCode::invalid_option, "no entry point has the option cpp_header");
    for (const detail::NamedCell& state : named_states(kernels)) {
      const auto uses = [&](const Entry& entry) { return std::ranges::count(entry.step.cells, state.cell) > 0; };
      if (std::ranges::any_of(entries_, uses) ||
          std::ranges::count(weights(), state.cell, &detail::NamedCell::cell) > 0)
        states_.push_back(state);
    }
  }

  [[nodiscard]] std::string text() const {
    using fmt::arg;
    const std::vector<std::string> table = tensor_table();
    std::string entries;
    std::string prepares;
    std::string steps;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      entries += entry_point(i);
      prepares += fmt::format("    if (is_stale_[{0}]) step_{0}_.prepare({1});\n", i,
                              fmt::join(state_arguments(entries_[i]), ", "));
      steps += fmt::format("  ::{0}::FUSEGRAD_VARIANT::entry_{1}::Step step_{1}_{{}};\n", detail_, i);
    }
    const Storage storage = storage_of_states();
    return fmt::format(cpp_header_form, arg("class", class_), arg("detail", detail_), arg("prelude", cpp_prelude),
                       arg("variants", variants()), arg("states", storage.members), arg("initial", storage.initial),
                       arg("loads", storage.loads), arg("count", table.size()),
                       arg("tensors", fmt::format("{}", fmt::join(table, ""))), arg("entries", entries),
                       arg("entry_count", entries_.size()), arg("prepares", prepares), arg("steps", steps));
  }

 private:
  static constexpr std::array<std::int64_t, 4> widths{16, 8, 4, 1};

  struct Entry {
    std::string member;
    pipeline::GeneratedFunction step{};  ///< Its ports are those of all widths.
    std::vector<std::string> sources{};  ///< For each width.
    std::set<const detail::Cell*> prepared{};
  };

  struct Storage {
    std::string members;
    std::string initial;
    std::string loads;
  };

  [[nodiscard]] const std::vector<detail::NamedCell>& weights() const { return kernels_->weights().members; }

  void add_entry(const Kernels::Entry& source, std::string member) {
    Entry& entry = entries_.emplace_back(Entry{std::move(member)});
    for (const std::int64_t width : widths) {
      entry.step = pipeline::generate_cpp(source.graph, source.options.batch, source.options.sizes, width);
      entry.sources.push_back(entry.step.source);
      for (const std::size_t cell : entry.step.prepared) entry.prepared.insert(entry.step.cells[cell].get());
    }
  }

  [[nodiscard]] std::string variants() const {
    std::string text;
    for (std::size_t variant = 0; const std::int64_t width : widths) {
      text += fmt::format("#{} FUSEGRAD_LANES == {}\n", variant == 0 ? "if" : "elif", width);
      for (std::size_t i = 0; i < entries_.size(); ++i)
        text += fmt::format("\nnamespace entry_{} {{  // {}\n\n{}\n}}\n\n", i, entries_[i].member,
                            entries_[i].sources[variant]);
      ++variant;
    }
    return text;
  }

  [[nodiscard]] std::string member_for(const std::shared_ptr<detail::Cell>& cell) const {
    return fmt::format("tensor_{}", std::ranges::find(states_, cell, &detail::NamedCell::cell) - states_.begin());
  }

  [[nodiscard]] Storage storage_of_states() const {
    Storage storage;
    for (const auto& [name, cell] : states_) {
      const std::string member = member_for(cell);
      const std::int64_t count = std::max<std::int64_t>(element_count(cell->type.shape).number(), 1);
      const std::int64_t width = bytes_of(cell->type.element);
      storage.members += fmt::format("  alignas({}) {} {}[{}];  // {}\n", count * width >= 32 ? 64 : 16,
                                     stored_type(cell->type.element), member, count, literal(name));
      const std::vector<std::byte> bytes = read(*cell);
      if (std::ranges::all_of(bytes, [](std::byte x) { return x == std::byte{0}; })) continue;
      storage.initial += fmt::format("inline constexpr std::uint{}_t {}[] = {{{}\n}};\n", 8 * width, member,
                                     bits_of(bytes, static_cast<std::size_t>(width)));
      storage.loads += fmt::format("    std::memcpy(states_.{0}, ::{1}::{0}, {2});\n", member, detail_, bytes.size());
    }
    return storage;
  }

  /// A weight is listed under each of its paths, and under its own name if that is none of them.
  [[nodiscard]] std::vector<std::string> tensor_table() const {
    std::vector<std::string> rows;
    const auto add = [&](const detail::NamedCell& tensor, bool is_weight) {
      const TensorType& type = tensor.cell->type;
      const bool is_prepared =
          std::ranges::any_of(entries_, [&](const Entry& x) { return x.prepared.contains(tensor.cell.get()); });
      rows.push_back(fmt::format("      {{{{{}, {}}}, \"{}\", \"{}\", {}, {}, offsetof(::{}::States, {}), {}}},\n",
                                 literal(tensor.name), tensor.name.size(), name_of(type.element), to_string(type.shape),
                                 is_weight, is_prepared, detail_, member_for(tensor.cell), byte_count(type).number()));
    };
    for (const detail::NamedCell& weight : weights()) add(weight, true);
    for (const detail::NamedCell& state : states_) {
      if (!state.cell->is_constant() && std::ranges::count(weights(), state.name, &detail::NamedCell::name) == 0)
        add(state, false);
    }
    return rows;
  }

  [[nodiscard]] std::vector<std::string> state_arguments(const Entry& entry) const {
    std::vector<std::string> arguments;
    arguments.reserve(entry.step.cells.size());
    for (const auto& cell : entry.step.cells) arguments.push_back("states_." + member_for(cell));
    return arguments;
  }

  static std::string failures_of(const Entry& entry) {
    using Kind = plan::Check::Kind;
    std::string cases;
    for (std::size_t i = 0; const plan::Check& check : entry.step.checks) {
      const char* code = check.kind == Kind::range    ? "out_of_range"
                         : check.kind == Kind::finite ? "not_finite"
                                                      : "failed";
      cases += fmt::format("      case {}: return {{Status::Code::{}, {}}};\n", ++i, code,
                           literal(pipeline::describe(check)));
    }
    return cases;
  }

  /// Marks the entry points that have prepared something from what this one updates.
  [[nodiscard]] std::string invalidations_by(const Entry& entry) const {
    std::string lines;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const auto is_prepared = [&](std::size_t cell) {
        return entries_[i].prepared.contains(entry.step.cells[cell].get());
      };
      if (std::ranges::any_of(entry.step.updated, is_prepared)) lines += fmt::format("    is_stale_[{}] = true;\n", i);
    }
    return lines;
  }

  [[nodiscard]] std::string entry_point(std::size_t index) const {
    using fmt::arg;
    const Entry& entry = entries_[index];
    Scope scope{"prepare"};
    std::string comments;
    std::vector<std::string> parameters;
    std::vector<std::string> arguments = state_arguments(entry);
    const auto add = [&](const std::string& name, const TensorType& type, std::string_view qualifier) {
      const bool is_bool = type.element == ElementType::boolean;
      comments += fmt::format("  /// {} is {}.\n", name, to_string(type));
      parameters.push_back(fmt::format("std::span<{}{}, {}> {}", qualifier,
                                       is_bool ? "bool" : stored_type(type.element), element_count(type.shape).number(),
                                       name));
      arguments.push_back(is_bool ? fmt::format("reinterpret_cast<{}std::uint8_t*>({}.data())", qualifier, name)
                                  : name + ".data()");
    };
    for (const auto& [name, type] : entry.step.inputs) add(scope.snake_case(name), type, "const ");
    for (std::size_t i = 0; const TensorType& type : entry.step.outputs)
      add(scope.snake_case(fmt::format("out{}", i++)), type, "");
    return fmt::format(cpp_entry_form, arg("comments", comments), arg("name", entry.member), arg("index", index),
                       arg("parameters", fmt::format("{}", fmt::join(parameters, ", "))),
                       arg("arguments", fmt::format("{}", fmt::join(arguments, ", "))),
                       arg("failures", failures_of(entry)), arg("invalidate", invalidations_by(entry)));
  }

  const Kernels* kernels_;
  std::string class_;
  std::string detail_;  ///< A namespace.
  std::vector<Entry> entries_;
  std::vector<detail::NamedCell> states_;
};

}  // namespace

std::string cpp_header(const Kernels& kernels, std::string_view name) { return CppWriter(kernels, name).text(); }

}  // namespace fusegrad::codegen
