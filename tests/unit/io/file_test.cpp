#include <fusegrad/core/file.hpp>
#include <support/files.hpp>

using support::Files;

namespace {

void replace_file(const std::filesystem::path& path, std::string_view text) {
  fg::detail::AtomicFile file(path);
  file.write_text(text);
  file.commit();
}

}  // namespace

TEST_CASE_FIXTURE(Files, "a file changes only when its draft is committed") {
  fg::detail::AtomicFile(holding("old")).write_text("abandoned");
  CHECK(contents() == "old");
  replace_file(path, "new");
  CHECK(contents() == "new");
  CHECK(file_count() == 1);
}

TEST_CASE_FIXTURE(Files, "a path that cannot be used is named with the cause") {
  expect_bad_file("No such file", [&] { replace_file(folder / "absent" / "sample", ""); });
  expect_bad_file("not a regular file", [&] { replace_file(folder, ""); });
  expect_bad_file("No such file", [&] { return fg::detail::InputFile(path); });
  expect_bad_file("directory", [&] { return fg::detail::InputFile(folder); });
}

#ifndef _WIN32
TEST_CASE_FIXTURE(Files, "a reader keeps the file that it opened") {
  fg::detail::InputFile file(holding("old"));
  replace_file(path, "longer");
  CHECK(file.read_text(file.remaining(), "all") == "old");
}

TEST_CASE_FIXTURE(Files, "replacing a file keeps its links and permissions") {
  using std::filesystem::perms;
  permissions(holding("old"), perms::owner_read | perms::owner_write);
  create_symlink(path, folder / "latest");
  replace_file(folder / "latest", "new");
  CHECK(contents() == "new");
  CHECK(is_symlink(folder / "latest"));
  CHECK(status(path).permissions() == (perms::owner_read | perms::owner_write));
}

TEST_CASE_FIXTURE(Files, "running out of room is reported and leaves the old file whole") {
  const auto replace_in_little_room = [&](std::size_t size) {
    const support::LittleRoom limit;
    replace_file(path, std::string(size, 'x'));
  };
  replace_file(path, "old");
  expect_bad_file("too large", [&] { replace_in_little_room(100); });        // fails in the flush
  expect_bad_file("too large", [&] { replace_in_little_room(1'000'000); });  // fails in the write
  CHECK(contents() == "old");
  CHECK(file_count() == 1);
}
#endif
