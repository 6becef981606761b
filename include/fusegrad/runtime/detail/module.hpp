// All that a stub embeds, and its form as text. Text costs the user's compiler nothing, where initializers for dozens
// of plans would cost seconds. The generator writes it and the runtime reads it through the same list of fields.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/plan/traits.hpp>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct Module {
  struct State {
    std::string name;
    TensorType type;
    Fill fill;
    Cell::Role role = Cell::Role::other;
  };
  /// The batches from those of the class before up to `max_batch`, which get the kernels that are tuned for `batch`.
  struct SizeClass {
    std::int64_t batch = 1;
    std::int64_t max_batch = 1;
  };
  /// What the compiler was asked for.
  struct Request {
    Target target;
    std::int64_t batch = 1;
  };
  /// A plan, and all the requests for which the compiler gave just this one.
  struct Variant {
    std::vector<Request> requests;
    plan::Plan plan;
  };
  struct Entry {
    std::string name;
    std::vector<std::size_t> states;        ///< For each of the plans' states, its place in the module.
    std::vector<Variant> variants;          ///< Never empty. All have the same inputs, outputs and states.
    std::vector<SizeClass> size_classes{};  ///< In rising order, and never empty.
    plan::Traits traits{};
    bool is_data_parallel = false;
    std::vector<Entry> phases{};  ///< What each of several ranks then runs in its place.

    [[nodiscard]] std::int64_t max_batch() const { return size_classes.back().max_batch; }

    [[nodiscard]] std::int64_t size_class_of(std::int64_t batch) const {
      return std::ranges::lower_bound(size_classes.begin(), size_classes.end() - 1, batch, {}, &SizeClass::max_batch)
          ->batch;
    }

    /// Those that a caller sees.
    [[nodiscard]] std::span<const plan::Port> outputs() const {
      const std::span all(variants.front().plan.outputs);
      return all.first(all.size() - traits.hidden_outputs());
    }
  };
  /// A member of the model. A state that is tied has several.
  struct Weight {
    std::string path;
    std::size_t state = 0;
  };

  std::vector<State> states;
  std::vector<Weight> weights;
  std::vector<Entry> entries;
};

// A structured binding must name every member, so a struct that gains one fails to compile here until it is listed.
#define FUSEGRAD_FIELDS(Type, ...)  \
  inline auto fields(Type& whole) { \
    auto& [__VA_ARGS__] = whole;    \
    return std::tie(__VA_ARGS__);   \
  }
// NOLINTBEGIN(bugprone-macro-parentheses)
FUSEGRAD_FIELDS(TensorType, shape, element)
FUSEGRAD_FIELDS(Fill, kind, first, second, seed, bytes)
FUSEGRAD_FIELDS(Target, kind, max_group_size, local_bytes, argument_bytes, vector_width, compute_units,
                barriers_in_branches, generation, resident_groups, family)
FUSEGRAD_FIELDS(Requirement, what, low, high, unless_empty, code)
FUSEGRAD_FIELDS(plan::Port, name, type)
FUSEGRAD_FIELDS(plan::Scratch, tensor_bytes, largest, is_persistent)
FUSEGRAD_FIELDS(plan::Check, what, limit, kind)
FUSEGRAD_FIELDS(plan::Argument, role, index)
FUSEGRAD_FIELDS(plan::Cut, extent, tile)
FUSEGRAD_FIELDS(plan::View, argument, offset, bytes, step_bytes)
FUSEGRAD_FIELDS(plan::UserLaunch, source, global, local, sizes, cleared)
FUSEGRAD_FIELDS(plan::Launch, kernel, arguments, grids, group_size, loops_over_tiles, in_prologue, cluster, views, user)
FUSEGRAD_FIELDS(plan::Pace, steps, rows, usual_rows)
FUSEGRAD_FIELDS(plan::Carry, bytes, first, last, before, after)
FUSEGRAD_FIELDS(plan::Sequence, bytes, tensor, slice)
FUSEGRAD_FIELDS(plan::Loop, first_stage, end_stage, length, count, given, has_reverse, checkpoint, steps_each,
                backwards, reverses, carries, inputs, outputs, tape, state_bytes, pause, pause_bytes, pace, is_relayed,
                counters, condition)
FUSEGRAD_FIELDS(plan::Plan, target, source, needs_double, requirements, max_batch, inputs, outputs, states, scratch,
                checks, stages, loops, updated, prologue_key)
FUSEGRAD_FIELDS(plan::Traits, scores, rows_interact, learns, keeps_state, is_random, has_dropout, fingerprint, order,
                learning_rates, accumulated_calls, collectives)
FUSEGRAD_FIELDS(Module::State, name, type, fill, role)
FUSEGRAD_FIELDS(Module::SizeClass, batch, max_batch)
FUSEGRAD_FIELDS(Module::Request, target, batch)
FUSEGRAD_FIELDS(Module::Variant, requests, plan)
FUSEGRAD_FIELDS(Module::Entry, name, states, variants, size_classes, traits, is_data_parallel, phases)
FUSEGRAD_FIELDS(Module::Weight, path, state)
FUSEGRAD_FIELDS(Module, states, weights, entries)
// NOLINTEND(bugprone-macro-parentheses)
#undef FUSEGRAD_FIELDS

template <class T>
concept Record = requires(T& value) { detail::fields(value); };

/// Walks a value in one direction or the other. Numbers are decimal and end in a space. Text is a list of pieces that
/// ends in 0. A new line follows its negated length. A run of lines that has been seen, as most of a variant has, is
/// its length, the number of the text that has it, and its offset there.
class Archive {
 public:
  template <Record T>
  static std::string write(T value) {
    Archive archive(false, {});
    archive.pass(value);
    return std::move(archive.written_);
  }

  template <Record T>
  static T read(std::string_view text) {
    T value{};
    Archive archive(true, text);
    archive.pass(value);
    require(archive.unread_.empty());
    return value;
  }

 private:
  /// A line that has been given to the writer.
  struct Line {
    std::string_view content;
    std::size_t text;
    std::size_t offset;
    std::vector<std::size_t>* occurrences;  ///< The equal lines that have been written. They all share this list.
  };

  Archive(bool reading, std::string_view text) : reading_(reading), unread_(text) {}

  static void require(bool holds) {
    if (!holds) throw Error(ErrorCode::bad_file, "the stub is damaged or from another version: generate it again");
  }

  /// Writes `value` and returns it, or returns what is read in its place.
  std::int64_t number(std::int64_t value) {
    if (!reading_) {
      written_ += std::to_string(value) + ' ';
      return value;
    }
    const char* const first = unread_.data();
    const auto [end, error] = std::from_chars(first, first + unread_.size(), value);
    unread_.remove_prefix(static_cast<std::size_t>(end - first));
    require(error == std::errc() && unread_.starts_with(' '));
    unread_.remove_prefix(1);
    return value;
  }

  template <class T>
    requires std::integral<T> || std::is_enum_v<T>
  void pass(T& value) {
    value = static_cast<T>(number(static_cast<std::int64_t>(value)));
  }
  void pass(double& value) { value = std::bit_cast<double>(number(std::bit_cast<std::int64_t>(value))); }

  /// A size is its factor and its symbols. Each of those is a name, or a list of terms and a divisor.
  void pass(Size& size) {
    Size product = number(size.factor());
    std::vector factors(size.factors().begin(), size.factors().end());
    const std::int64_t count = number(std::ssize(factors));
    require(!reading_ || std::cmp_less_equal(count, unread_.size()));
    factors.resize(static_cast<std::size_t>(count), Size::batch());
    for (const Size factor : factors) {
      std::vector<Size> terms = factor.symbol()->terms;
      pass(terms);
      if (terms.empty()) pass(names_.emplace_back(reading_ ? "" : factor.symbol()->text));
      const std::int64_t divisor = terms.empty() ? 1 : number(factor.symbol()->divisor);
      require(divisor > 0);
      product = product * (terms.empty() ? Size::named(names_.back())
                                         : floor_div(std::accumulate(terms.begin(), terms.end(), Size()), divisor));
    }
    size = product;
  }

  void pass(std::string& text) {
    texts_.push_back(&text);
    reading_ ? read_text(text) : write_text(text);
  }

  void write_text(const std::string& text) {
    std::size_t next = lines_.size();
    for (std::size_t offset = 0; offset < text.size(); offset += lines_.back().content.size()) {
      const std::string_view rest = std::string_view(text).substr(offset);
      const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size()) + 1);
      lines_.push_back({line, texts_.size() - 1, offset, &occurrences_[line]});
    }
    while (next < lines_.size()) {
      const std::span<const Line> run = longest_run(next);
      if (run.empty()) {
        number(-std::ssize(lines_[next].content));
        written_ += lines_[next].content;
      } else {
        const std::size_t length = run.back().offset + run.back().content.size() - run.front().offset;
        for (const std::size_t part : {length, run.front().text, run.front().offset})
          number(static_cast<std::int64_t>(part));
      }
      for (const std::size_t end = next + std::max<std::size_t>(run.size(), 1); next < end; ++next)
        lines_[next].occurrences->push_back(next);
    }
    number(0);
  }

  /// Earlier lines of one text, which those from `next` on repeat.
  [[nodiscard]] std::span<const Line> longest_run(std::size_t next) const {
    constexpr std::size_t most_tries = 32;
    const std::span earlier(*lines_[next].occurrences);
    std::span<const Line> best;
    for (const std::size_t first : earlier.last(std::min(earlier.size(), most_tries))) {
      const std::size_t most = std::min(next - first, lines_.size() - next);
      std::size_t count = 0;
      while (count < most && lines_[first + count].text == lines_[first].text &&
             lines_[first + count].occurrences == lines_[next + count].occurrences)
        ++count;
      if (count > best.size()) best = std::span(lines_).subspan(first, count);
    }
    return best;
  }

  void read_text(std::string& text) {
    while (const std::int64_t length = number(0)) {
      require(length >= -std::ssize(unread_));
      if (length < 0) {
        text += unread_.substr(0, static_cast<std::size_t>(-length));
        unread_.remove_prefix(static_cast<std::size_t>(-length));
        continue;
      }
      const auto source = static_cast<std::size_t>(number(0));
      const auto offset = static_cast<std::size_t>(number(0));
      require(source < texts_.size() && offset < texts_[source]->size());
      text.append(*texts_[source], offset, static_cast<std::size_t>(length));
    }
  }

  template <std::default_initializable T>
  void pass(std::vector<T>& list) {
    const auto count = static_cast<std::size_t>(number(std::ssize(list)));
    require(!reading_ || count <= unread_.size());
    list.resize(count);
    for (T& item : list) pass(item);
  }

  template <std::default_initializable T>
  void pass(std::optional<T>& maybe) {
    if (number(maybe ? 1 : 0) != 0) pass(maybe ? *maybe : maybe.emplace());
  }

  template <Record... T>
  void pass(std::variant<T...>& choice) {
    const auto index = static_cast<std::size_t>(number(static_cast<std::int64_t>(choice.index())));
    require(index < sizeof...(T));
    if (reading_) choice = std::array{std::variant<T...>(T{})...}.at(index);
    std::visit([this](auto& chosen) { this->pass(chosen); }, choice);
  }

  void pass(Record auto& record) {
    std::apply([this](auto&... field) { (this->pass(field), ...); }, detail::fields(record));
  }

  bool reading_;
  std::string_view unread_;
  std::vector<const std::string*> texts_;
  std::deque<std::string> names_;  // of sizes, which are among the texts
  std::vector<Line> lines_;
  std::string written_;
  std::unordered_map<std::string_view, std::vector<std::size_t>> occurrences_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
