// The frame of a C++ header, for fmt.
#pragma once

#include <string_view>

namespace fusegrad::codegen {

inline constexpr std::string_view cpp_header_form =
    R"(// Written by fusegrad_add_kernels(). Edit the model, not this file. Its class, {class}, is at the end.
#pragma once
#ifdef __GNUC__
#pragma GCC system_header
#endif

#include <array>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <string_view>
#include <type_traits>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__ || defined(_M_FP_FAST)
#error "compile this file without -ffast-math or /fp:fast, which would break the model's exp and its tests for NaN"
#endif

// The floats in a vector. 1 gives standard C++.
#ifndef FUSEGRAD_LANES
#if !defined(__GNUC__)
#define FUSEGRAD_LANES 1
#elif defined(__AVX512F__)
#define FUSEGRAD_LANES 16
#elif defined(__AVX2__)
#define FUSEGRAD_LANES 8
#elif defined(__SSE2__) || defined(__ARM_NEON)
#define FUSEGRAD_LANES 4
#else
#define FUSEGRAD_LANES 1
#endif
#endif

// Each width has its own namespace, so that files with different compiler flags can share a program.
#if FUSEGRAD_LANES == 16
#define FUSEGRAD_VARIANT lanes_16
#elif FUSEGRAD_LANES == 8
#define FUSEGRAD_VARIANT lanes_8
#elif FUSEGRAD_LANES == 4
#define FUSEGRAD_VARIANT lanes_4
#elif FUSEGRAD_LANES == 1
#define FUSEGRAD_VARIANT lanes_1
#else
#error "FUSEGRAD_LANES must be 16, 8, 4 or 1"
#endif

#ifdef __GNUC__
#define FUSEGRAD_INLINE inline __attribute__((always_inline))
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Warray-bounds"
#ifdef __clang__
#pragma GCC diagnostic ignored "-Wpass-failed"
#else
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#else
#define FUSEGRAD_INLINE inline
#endif

// Windows' headers take these names.
#pragma push_macro("max")
#pragma push_macro("min")
#pragma push_macro("near")
#undef max
#undef min
#undef near

namespace {detail} {{

struct States {{
{states}}};

// The bits of the first values.
{initial}
namespace FUSEGRAD_VARIANT {{

{prelude}
{variants}#endif

}}  // namespace FUSEGRAD_VARIANT
}}  // namespace {detail}

inline namespace FUSEGRAD_VARIANT {{

/// It holds all its memory itself. No member allocates, locks, throws or calls the system.
class {class} {{
 public:
  /// A call that is not `ok` has changed nothing.
  struct Status {{
    enum class Code : std::uint8_t {{ ok, out_of_range, not_finite, failed, bad_name, bad_size }};

    Code code = Code::ok;
    const char* message = "";

    constexpr bool ok() const noexcept {{ return code == Code::ok; }}
  }};

  struct Tensor {{
    std::string_view name;
    std::string_view element;
    std::string_view shape;
    bool is_weight;    ///< Whether it is a member of a model, and this name its path.
    bool is_prepared;  ///< Whether `prepare` computes from it.
    std::size_t offset;
    std::size_t bytes;
  }};

  /// The weights and all other state.
  static constexpr std::array<Tensor, {count}> tensors{{{{
{tensors}  }}}};

  {class}() noexcept {{ reset(); }}
{entries}
  /// Empty unless a tensor has this name and elements of this type. `std::byte` suits all.
  template <class T = float>
  std::span<const T> get(std::string_view name) const noexcept {{
    const Tensor* const tensor = find<T>(name);
    if (tensor == nullptr) return {{}};
    return {{reinterpret_cast<const T*>(reinterpret_cast<const char*>(&states_) + tensor->offset), tensor->bytes / sizeof(T)}};
  }}

  template <class T = float>
  [[nodiscard]] Status set(std::string_view name, std::span<const std::type_identity_t<T>> values) noexcept {{
    const Tensor* const tensor = find<T>(name);
    if (tensor == nullptr) return {{Status::Code::bad_name, "no tensor has this name and this element type"}};
    if (values.size_bytes() != tensor->bytes) return {{Status::Code::bad_size, "the tensor has another number of elements"}};
    if (!values.empty()) std::memmove(reinterpret_cast<char*>(&states_) + tensor->offset, values.data(), tensor->bytes);
    if (tensor->is_prepared) is_stale_.fill(true);
    return {{}};
  }}

  /// Gives all tensors the values that they had at build time.
  void reset() noexcept {{
    std::memset(&states_, 0, sizeof(states_));
{loads}    is_stale_.fill(true);
    prepare();
  }}

  /// Does the work that needs only weights, if those have changed. Otherwise the next call that needs it does.
  void prepare() noexcept {{
{prepares}    is_stale_.fill(false);
  }}

 private:
  template <class T>
  static constexpr bool holds(std::string_view element) noexcept {{
    if (std::is_same_v<T, std::uint8_t>) return element == "uint8" || element == "bool";
    if (std::is_same_v<T, std::uint16_t>) return element == "float16" || element == "bfloat16";
    if (std::is_same_v<T, std::int32_t>) return element == "int32";
    if (std::is_same_v<T, std::uint32_t>) return element == "uint32";
    if (std::is_same_v<T, std::int64_t>) return element == "int64";
    if (std::is_same_v<T, float>) return element == "float32";
    if (std::is_same_v<T, double>) return element == "float64";
    return std::is_same_v<T, std::byte>;
  }}

  template <class T>
  static constexpr const Tensor* find(std::string_view name) noexcept {{
    for (const Tensor& tensor : tensors) {{
      if (tensor.name == name) return holds<T>(tensor.element) ? &tensor : nullptr;
    }}
    return nullptr;
  }}

  ::{detail}::States states_;
{steps}  std::array<bool, {entry_count}> is_stale_{{}};
}};

}}  // namespace FUSEGRAD_VARIANT

#pragma pop_macro("max")
#pragma pop_macro("min")
#pragma pop_macro("near")
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif
#undef vec_step
#undef FUSEGRAD_INLINE
#undef FUSEGRAD_VARIANT
)";

inline constexpr std::string_view cpp_entry_form = R"(
{comments}  Status {name}({parameters}) noexcept {{
    if (is_stale_[{index}]) [[unlikely]] prepare();
    switch (step_{index}_.run({arguments})) {{
{failures}      default: break;
    }}
{invalidate}    return {{}};
  }}
)";

}  // namespace fusegrad::codegen
