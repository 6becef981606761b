#include <fusegrad/runtime/detail/capabilities.hpp>
#include <fusegrad/runtime/detail/disk_cache.hpp>
#include <support/files.hpp>
#include <support/process.hpp>

#include "plans.hpp"

namespace {

struct Cache : support::Files {
  using Bytes = std::optional<std::string>;

  static void overwrite(const std::filesystem::path& entry, const std::string& bytes) {
    std::ofstream(entry, std::ios::binary) << bytes;
  }
  static std::string bytes_of(const std::filesystem::path& entry) {
    fg::detail::InputFile file(entry);
    return file.read_text(file.remaining(), "all");
  }
  static void age(const std::filesystem::path& file, int days) {
    last_write_time(file, std::filesystem::file_time_type::clock::now() - std::chrono::days(days));
  }

  /// `cached` is the number of programs that it must find there, or "any".
  static support::Child start(const std::filesystem::path& place, const std::string& cached) {
    return {"a process with a cache", {"FUSEGRAD_CACHE=" + place.string(), "FUSEGRAD_TEST_CACHED=" + cached}};
  }

  fg::detail::DiskCache cache{folder, 1000};
};

}  // namespace

TEST_CASE_FIXTURE(Cache, "an entry that is cut, changed or foreign is not found") {
  CHECK_FALSE(cache.load("driver 1"));
  cache.store("driver 1", "binary");
  const std::filesystem::path entry = cache.path_of("driver 1");
  const std::string whole = bytes_of(entry);
  CHECK(cache.load("driver 1") == Bytes("binary"));

  overwrite(cache.path_of("driver 2"), whole);
  CHECK_FALSE(cache.load("driver 2"));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    overwrite(entry, whole.substr(0, at));
    CHECK_FALSE(cache.load("driver 1"));
    overwrite(entry, std::string(whole).replace(at, 1, 1, static_cast<char>(whole[at] + 1)));
    CHECK_FALSE(cache.load("driver 1"));
  }
  overwrite(entry, whole + "more");
  CHECK_FALSE(cache.load("driver 1"));
  cache.store("driver 1", "again");
  CHECK(cache.load("driver 1") == Bytes("again"));
}

TEST_CASE_FIXTURE(Cache, "an entry is the user's alone, and one that anyone could have written is not loaded") {
  using enum std::filesystem::perms;
  const std::filesystem::path entry = cache.path_of("key");
  cache.store("key", "binary");
  CHECK(status(entry).permissions() == (owner_read | owner_write));
  permissions(entry, all);
  CHECK_FALSE(cache.load("key"));
  cache.store("key", "again");
  CHECK(cache.load("key") == Bytes("again"));
}

TEST_CASE_FIXTURE(Cache, "the entries that were used longest ago make room, and other files stay") {
  age(holding(std::string(5000, 'x')), 9);
  for (const auto& [draft, days] : {std::pair(".fusegrad-old.tmp", 2), {".fusegrad-new.tmp", 0}}) {
    overwrite(folder / draft, "");
    age(folder / draft, days);
  }
  const std::string binary(400, 'b');
  for (const auto& [key, days] : {std::pair("first", 3), {"second", 2}}) {
    cache.store(key, binary);
    age(cache.path_of(key), days);
  }
  CHECK(cache.load("first"));
  cache.store("third", binary);
  cache.store("too large", std::string(1000, 'b'));
  CHECK((cache.load("first") && !cache.load("second") && cache.load("third") && !cache.load("too large")));
  CHECK((exists(path) && exists(folder / ".fusegrad-new.tmp") && !exists(folder / ".fusegrad-old.tmp")));
}

TEST_CASE("a process with a cache" * doctest::skip()) {
  const fg::Device device = fg::Device::best();
  const plans::Cells cells{plans::scalar_cell("a", 2), plans::scalar_cell("b", 3)};
  const fg::Executable step(device, plans::descent(), cells);
  step.run({});
  step.run({});
  support::expect_close({plans::value_of(*cells[0]), plans::value_of(*cells[1])}, {1.48944, 2.67216});
  if (const std::string cached = support::variable("FUSEGRAD_TEST_CACHED", "any"); cached != "any") {
    CHECK(device.usage().cached_builds == std::stoi(cached));
  }
}

TEST_CASE_FIXTURE(Cache, "processes share a cache, mend it, and do without one") {
  support::Child one = start(folder, "any");
  support::Child other = start(folder, "any");
  REQUIRE((one.passes() && other.passes()));
  REQUIRE(file_count() == 1);
  CHECK(start(folder, "1").passes());

  const std::filesystem::path entry = std::filesystem::directory_iterator(folder)->path();
  const std::string whole = bytes_of(entry);
  const fg::Device device = fg::Device::best();
  const std::string driver = device.driver().substr(device.driver().rfind(", driver ") + 9);
  const std::size_t source = whole.find(device.name());
  const std::string options =
      fg::detail::build_options_for(fg::detail::compute::device(fg::Device::best().native_device()));
  CHECK(whole.find(driver + "\n" + options + "\n" + plans::descent().source, source) != std::string::npos);

  overwrite(entry, whole.substr(0, whole.size() / 2));
  CHECK(start(folder, "0").passes());
  CHECK(start(folder, "1").passes());

  // An entry that is whole, but that the driver does not take.
  const std::size_t key = whole.find('\n', whole.find('\n') + 1) + 1;
  fg::detail::DiskCache(folder, whole.size()).store(whole.substr(key, std::stoul(whole.substr(19))), "no program");
  REQUIRE(bytes_of(entry).ends_with("no program"));
  CHECK(start(folder, "0").passes());

  CHECK(start(holding("a file") / "below", "0").passes());
}
