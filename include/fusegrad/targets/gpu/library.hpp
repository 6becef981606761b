// The functions of the gpu target that depend on what a driver offers. The driver's own macros choose among their
// forms, so one source serves every device.
#pragma once

#include <fusegrad/targets/common/library.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

// Sub-groups take consecutive work-items of a one-dimensional work-group.
inline constexpr auto extensions = std::to_array<LibraryEntry>({
    // How many neighbours can shuffle values, and how many can only reduce or scan them all. Both are powers of two.
    {"SHUFFLE_WIDTH",
     R"(#if defined(cl_intel_subgroups) || defined(cl_khr_subgroup_shuffle) && __OPENCL_C_VERSION__ >= 200
#define SHUFFLE_WIDTH() (int)(get_max_sub_group_size() & -get_max_sub_group_size())
#else
#define SHUFFLE_WIDTH() 1
#endif)"},
    {"COLLECTIVE_WIDTH", R"(#if defined(cl_khr_subgroups) && __OPENCL_C_VERSION__ >= 200
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#define COLLECTIVE_WIDTH() (SHUFFLE_WIDTH() == 1 && popcount(get_max_sub_group_size()) == 1 ? (int)get_max_sub_group_size() : 1)
#define SUB_GROUP(function, x) sub_group_##function(x)
#else
#define COLLECTIVE_WIDTH() 1
#define SUB_GROUP(function, x) (x)
#endif)",
     "SHUFFLE_WIDTH"},
    {"shuffle_xor", R"(#if defined(cl_intel_subgroups)
#define shuffle_xor(bits, lanes) intel_sub_group_shuffle_xor(bits, (uint)(lanes))
#elif defined(cl_khr_subgroup_shuffle) && __OPENCL_C_VERSION__ >= 200
#define shuffle_xor(bits, lanes) sub_group_shuffle_xor(bits, (uint)(lanes))
#else
#define shuffle_xor(bits, lanes) (bits)
#endif)"},
    {"SUB_GROUP_SUM", "#define SUB_GROUP_SUM(x) SUB_GROUP(reduce_add, x)", "COLLECTIVE_WIDTH"},
    {"SUB_GROUP_SCAN", "#define SUB_GROUP_SCAN(x) SUB_GROUP(scan_inclusive_add, x)", "COLLECTIVE_WIDTH"},
    // The built-in maximum passes over a NaN.
    {"SUB_GROUP_MAX", "#define SUB_GROUP_MAX(x) (SUB_GROUP(any, isnan(x)) ? NAN : SUB_GROUP(reduce_max, x))",
     "COLLECTIVE_WIDTH"},
    {"opaque", R"(static inline int opaque(int number) {
#ifdef __AMDGCN__
  __asm__ volatile("" : "+v"(number));
#endif
  return number;
})"},
});

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
