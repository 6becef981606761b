#include <cctype>
#include <cstdlib>
#include <optional>
#include <support/expect.hpp>

#include "plans.hpp"

using namespace plans;
using support::expect_error;
using Code = fg::ErrorCode;

namespace {

/// Sets an environment variable for a scope.
// NOLINTBEGIN(concurrency-mt-unsafe): the tests have one thread
class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value, 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

TEST_CASE("a device is found by index or by part of its name, and has one context") {
  const fg::Device first = fg::Device::all().at(0);
  std::string part = first.name().substr(1, 6);
  for (char& c : part) c = static_cast<char>(std::toupper(c));
  CHECK(fg::Device::at(0) == first);
  CHECK(fg::Device::find(part) == first);
  const Setting choice("FUSEGRAD_DEVICE", "0");
  CHECK(fg::Device::best() == first);
}

TEST_CASE("a request that matches nothing lists the devices") {
  const std::string line = "0: " + fg::Device::at(0).name();
  expect_error(Code::no_device, {"\"99\"", line}, [] { fg::Device::at(99); });
  const Setting choice("FUSEGRAD_DEVICE", "abacus");
  expect_error(Code::no_device, {"FUSEGRAD_DEVICE", "\"abacus\"", line}, [] { fg::Device::best(); });
}

TEST_CASE("options come before the environment in the choice of a target") {
  const fg::Device device = fg::Device::best();
  const Setting forced("FUSEGRAD_TARGET", "gpu");
  CHECK(device.target().kind == fg::TargetKind::gpu);
  CHECK(device.target({.target = fg::TargetKind::cpu}).kind == fg::TargetKind::cpu);
  CHECK(device.target({.max_group_size = 48}).max_group_size == 48);
  CHECK(device.target({.max_group_size = 1 << 30}).max_group_size == device.target().max_group_size);
  expect_error(Code::invalid_option, {"max_group_size is 0"}, [&] { return device.target({.max_group_size = 0}); });
  const Setting wrong("FUSEGRAD_TARGET", "tpu");
  expect_error(Code::invalid_option, {"\"tpu\"", "cpu, gpu or nvidia"}, [&] { return device.target(); });
}

TEST_CASE("the nvidia target cannot be forced on another device") {
  const Setting unforced("FUSEGRAD_TARGET", "");
  for (const fg::Device& device : fg::Device::all()) {
    if (device.target().kind == fg::TargetKind::nvidia) continue;
    expect_error(Code::unsupported, {device.name()}, [&] { return device.target({.target = fg::TargetKind::nvidia}); });
  }
}
