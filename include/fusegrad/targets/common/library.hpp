// The functions that kernels of every target may call.
#pragma once

#include <fusegrad/targets/common/math.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// A definition in a table.
struct LibraryEntry {
  std::string_view name;
  std::string_view source;
  std::string_view uses{};  ///< At most one other.
};

inline std::optional<kir::Definition> look_up(std::span<const LibraryEntry> table, const std::string& name) {
  for (const LibraryEntry& entry : table) {
    if (entry.name == name) return kir::Definition{name, std::string(entry.source), {std::string(entry.uses)}};
  }
  return std::nullopt;
}

inline std::optional<kir::Definition> define_common(const std::string& name) {
  static constexpr auto table = std::to_array<LibraryEntry>({
      {"least", "static inline Index least(Index a, Index b) { return a < b ? a : b; }"},
      {"nonzero", "static inline Index nonzero(Index size) { return size < 1 ? 1 : size; }"},
      // LLVM 19 loses the lower bound if the test for it comes last.
      {"within", "static inline Index within(Index i, Index count) { return least(i < 0 ? 0 : i, count - 1); }",
       "least"},
      {"PREFETCH", "#define PREFETCH(address) prefetch(address, 1)"},
      // Only Intel's CPU runtime has this extension.
      {"UNVECTORIZED", R"(#ifdef cl_intel_vec_len_hint
#define UNVECTORIZED() intel_vec_len_hint(1)
#else
#define UNVECTORIZED()
#endif)"},
      {"UNOPTIMIZED", R"(#ifdef cl_intel_vec_len_hint
#define UNOPTIMIZED() optnone, noinline
#else
#define UNOPTIMIZED()
#endif)"},
      {"from_bf16x2",
       "static inline float2 from_bf16x2(uint pair) { return (float2)(as_float(pair << 16), as_float(pair & "
       "0xFFFF0000u)); }"},
      {"from_bf16x4",
       "static inline float4 from_bf16x4(uint2 x) { return (float4)(from_bf16x2(x.lo), from_bf16x2(x.hi)); }",
       "from_bf16x2"},
      {"from_bf16x8",
       "static inline float8 from_bf16x8(uint4 x) { return (float8)(from_bf16x4(x.lo), from_bf16x4(x.hi)); }",
       "from_bf16x4"},
      // These two take floats that are already rounded.
      {"pack_bf16x4",
       "static inline uint2 pack_bf16x4(float4 x) { return as_uint2(x.even) >> 16 | (as_uint2(x.odd) & 0xFFFF0000u); "
       "}"},
      {"pack_bf16x8",
       "static inline uint4 pack_bf16x8(float8 x) { return as_uint4(x.even) >> 16 | (as_uint4(x.odd) & 0xFFFF0000u); "
       "}"},
      // It writes a plan::Status.
      {"fail", R"(static inline void fail(__global uint* status, uint stamp, uint check, long value) {
  if (atomic_cmpxchg(status, 0, stamp) == 0) status[1] = check, status[2] = value, status[3] = value >> 32;
})"},
      // It gives up after about a second, and says whether the counter has reached the number.
      {"arrive_and_wait", R"(static inline bool arrive_and_wait(__global uint* counter, uint expected) {
  mem_fence(CLK_GLOBAL_MEM_FENCE);
  uint seen = atomic_inc(counter) + 1;
  for (int tries = 1 << 27; seen < expected && tries > 0; tries--) seen = atomic_or(counter, 0);
  mem_fence(CLK_GLOBAL_MEM_FENCE);
  return seen >= expected;
})"},
      // Without 64-bit atomics, whoever makes the low word overflow carries into the high one.
      {"atomic_add_long", R"(#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define atomic_add_long atom_add
#else
static inline void atomic_add_long(__global long* total, long term) {
  const uint low = term, before = atomic_add((__global uint*)total, low);
  atomic_add((__global uint*)total + 1, (uint)(term >> 32) + (before + low < low));
}
#endif)"},
  });
  if (name.starts_with("multiply_add_")) {
    return kir::Definition{name, fmt::format(R"(static inline {1} {0}({1} a, {1} b, {1} sum) {{
#pragma OPENCL FP_CONTRACT ON
  return a * b + sum;
}})",
                                             name, name.substr(name.rfind('_') + 1))};
  }
  std::optional<kir::Definition> definition = look_up(table, name);
  if (!definition) definition = instantiate(common_math, name);
  return definition ? definition : outline(name);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
