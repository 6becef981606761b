// Times a few training steps against what the device can do at best.
#pragma once

#include <fusegrad/runtime/device.hpp>

/// Prints the device's measured rates, and for each step its time and the kernel that loses the most to its roofline.
void report_speed(const fusegrad::Device& device);
