// Indented source text.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/pinned.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

template <class T>
concept Printable = fmt::is_formattable<std::remove_cvref_t<T>>::value;

class Writer {
 public:
  /// Closes a block when it goes out of scope, so that the generator is indented like the code that it writes.
  class [[nodiscard]] Braces : detail::Pinned {
   public:
    /// Without a writer there is no block.
    explicit Braces(Writer* writer) : writer_(writer) {
      if (writer_ != nullptr) ++writer_->depth_;
    }
    ~Braces() {
      if (writer_ == nullptr) return;
      --writer_->depth_;
      writer_->put("}");
    }

   private:
    Writer* writer_;
  };

  explicit Writer(std::size_t depth = 0) : depth_(depth) {}

  template <Printable... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    put(fmt::format(format, std::forward<Args>(args)...));
  }

  /// A statement that takes a block, or a bare block.
  template <Printable... Args>
  Braces open(fmt::format_string<Args...> format, Args&&... args) {
    const std::string head = fmt::format(format, std::forward<Args>(args)...);
    put(head.empty() ? "{" : head + " {");
    return Braces(this);
  }

  /// In place of a block that is not needed.
  static Braces nothing() { return Braces(nullptr); }

  /// Nothing at all if the condition is empty.
  Braces open_if(std::string_view condition) { return condition.empty() ? nothing() : open("if ({})", condition); }

  /// A loop that is unrolled in full, so that the arrays it indexes can live in registers.
  Braces unrolled(std::string_view counter, std::int64_t count, std::int64_t step = 1) {
    put("#pragma unroll");
    return open("for (int {0} = 0; {0} < {1}; {0}{2})", counter, count, step == 1 ? "++" : fmt::format(" += {}", step));
  }

  void barrier() { put("BARRIER(CLK_LOCAL_MEM_FENCE);"); }
  void global_barrier() { put("BARRIER(CLK_GLOBAL_MEM_FENCE);"); }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void put(std::string_view line) { text_.append(line.empty() ? 0 : 2 * depth_, ' ').append(line).push_back('\n'); }

  std::string text_;
  std::size_t depth_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
