// The functions of the gpu target that depend on what a driver offers. The driver's own macros choose among their
// forms, so one source serves every device.
#pragma once

#include <fusegrad/targets/common/library.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

// Sub-groups take consecutive work-items of a one-dimensional work-group. PoCL makes its own out of barriers, which
// gains nothing. Clang defines the first of Intel's macros for drivers without sub-groups too, such as Oclgrind.
inline constexpr auto extensions = std::to_array<LibraryEntry>({
    {"SUB_GROUPS", R"(#if defined(POCL_DEVICE_ADDRESS_BITS)
#elif defined(cl_intel_subgroups) && defined(cl_intel_required_subgroup_size)
#define INTEL_SHUFFLES
#elif defined(cl_khr_subgroup_shuffle) && __OPENCL_C_VERSION__ >= 200
#define KHR_SHUFFLES
#elif defined(cl_khr_subgroups) && __OPENCL_C_VERSION__ >= 200
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#define KHR_COLLECTIVES
#endif)"},
    // Intel's compiler for GPUs, which alone has that second extension, crashes on some branches that depend on the
    // size. Its sub-groups have 8 work-items or more.
    {"SHUFFLE_WIDTH", R"(#if defined(INTEL_SHUFFLES) && defined(cl_intel_driver_diagnostics)
#define SHUFFLE_WIDTH() 8
#elif defined(INTEL_SHUFFLES) || defined(KHR_SHUFFLES)
#define SHUFFLE_WIDTH() (int)(get_max_sub_group_size() & -get_max_sub_group_size())
#else
#define SHUFFLE_WIDTH() 1
#endif)",
     "SUB_GROUPS"},
    {"shuffle_xor", R"(#if defined(INTEL_SHUFFLES)
#define shuffle_xor(bits, lanes) intel_sub_group_shuffle_xor(bits, (uint)(lanes))
#elif defined(KHR_SHUFFLES)
#define shuffle_xor(bits, lanes) sub_group_shuffle_xor(bits, (uint)(lanes))
#else
#define shuffle_xor(bits, lanes) (bits)
#endif)",
     "SUB_GROUPS"},
    {"COLLECTIVE_WIDTH", R"(#ifdef KHR_COLLECTIVES
#define COLLECTIVE_WIDTH() (popcount(get_max_sub_group_size()) == 1 ? (int)get_max_sub_group_size() : 1)
#define SUB_GROUP(function, x) sub_group_##function(x)
#else
#define COLLECTIVE_WIDTH() 1
#define SUB_GROUP(function, x) (x)
#endif)",
     "SUB_GROUPS"},
    {"SUB_GROUP_SUM", "#define SUB_GROUP_SUM(x) SUB_GROUP(reduce_add, x)", "COLLECTIVE_WIDTH"},
    {"SUB_GROUP_SCAN", "#define SUB_GROUP_SCAN(x) SUB_GROUP(scan_inclusive_add, x)", "COLLECTIVE_WIDTH"},
    // The built-in maximum passes over a NaN.
    {"SUB_GROUP_MAX", "#define SUB_GROUP_MAX(x) (SUB_GROUP(any, isnan(x)) ? NAN : SUB_GROUP(reduce_max, x))",
     "COLLECTIVE_WIDTH"},
    // No compiler moves a shuffle, even that of a work-item with itself.
    {"opaque", R"(static inline int opaque(int number) {
#if defined(__AMDGCN__)
  __asm__ volatile("" : "+v"(number));
#elif defined(INTEL_SHUFFLES)
  number = intel_sub_group_shuffle(number, get_sub_group_local_id());
#endif
  return number;
})",
     "SUB_GROUPS"},
});

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
