#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/csv_number.hpp>
#include <io/files.hpp>

namespace {

using namespace std::string_literals;

struct CsvFiles : support::Files {
  using Names = std::vector<std::string>;
  using Values = std::vector<double>;

  [[nodiscard]] fg::Table read(const std::string& text, const fg::CsvOptions& options = {}) const {
    return fg::read_csv(holding(text), options);
  }

  [[nodiscard]] Values values(const std::string& text, const fg::CsvOptions& options = {}) const {
    const fg::Table table = read(text, options);
    return table.numbers<double>(table.columns()).to_vector<double>();
  }

  void refused(std::string_view why, const std::string& text, const fg::CsvOptions& options = {}) const {
    expect_bad_file(why, [&] { return values(text, options); });
  }
};

}  // namespace

TEST_CASE_FIXTURE(CsvFiles, "CSV fields may be quoted, whatever the locale") {
  const support::CommaLocale locale;
  for (const char* end : {"", "\r\n"}) {
    const fg::Table table = read("\xef\xbb\xbf\"a\",\"b,c\"\r\n1,2.5\r\n\"3\",-4e-1"s + end);
    CHECK(table.columns() == Names{"a", "b,c"});
    CHECK(table.numbers(table.columns()) == fg::HostArray::of(std::vector{1.F, 2.5F, 3.F, -0.4F}, {2, 2}));
  }
  CHECK(read("\"a \"\"b\"\"\r\nc\",5\" nail\n1,2").columns() == Names{"a \"b\"\nc", "5\" nail"});
}

TEST_CASE_FIXTURE(CsvFiles, "one table reads the same however it was saved") {
  for (const char* text : {
           "a,b\r1.5,2\r-3,1234.5\r",
           "a;b\n1,5;2\n-3;1.234,5\n",
           "a\tb\n1,5\t2\n\xe2\x88\x92\x33\t1 234,5\n",
           "a | b\n1.5 | +2\n-3 | 1'234.5\n",
           "  a   b\n 1.5\t2\n -3  1.2345e3 \n",
           "a,b\n\"1,5\",2\n-3,\"1234,5\"\n",
           "a, b\n1.5, 2\n-3, \"1,234.5\"\n",
           "a,b\n1.5,2,\n-3,1234.5,\n",
           "sep=;\na;b;\n1.5;2;\n-3;1234.5;\n",
           "Sales report\nMade on 1 May, 2024, by hand\n\na,b\n1.5,2\n-3,1234.5\n",
           "Sales;\n;\na;b\n1,5;2\n;\n\n-3;1234,5\n;\n",
           "# by me, today\n# a,b\n1.5,2\n# a remark\n-3,1234.5\n",
           "a,b\n1.5,2\na,b\n-3,1234.5\n",
       }) {
    INFO(std::string(text));
    CHECK(read(text).columns() == Names{"a", "b"});
    CHECK(values(text) == Values{1.5, 2, -3, 1234.5});
  }
  CHECK(read("\xff\xfe\xe9\0\t\0b\0\n\0\x31\0\t\0\x32\0"s).columns() == Names{"\xc3\xa9", "b"});
  CHECK(values("\xfe\xff\0\x31\0,\0\x32"s) == Values{1, 2});
}

TEST_CASE_FIXTURE(CsvFiles, "a table needs neither a header nor a second column") {
  CHECK(read("1,cat\n2,dog").columns() == Names{"0", "1"});
  CHECK(values("1,5;2,5\n3,5;4,5") == Values{1.5, 2.5, 3.5, 4.5});
  CHECK(values("1,5\n2,5") == Values{1, 5, 2, 5});
  CHECK(values("# x y\n1.250e+00 2\n3 4") == Values{1.25, 2, 3, 4});
  CHECK(values("body mass\n1.250\n2.500") == Values{1.25, 2.5});
  CHECK(values("on,off\nTRUE,false") == Values{1, 0});
}

TEST_CASE_FIXTURE(CsvFiles, "an ambiguous table names the option that settles it") {
  const auto settled = [&](std::string_view why, const std::string& text, const fg::CsvOptions& options) {
    refused(why, text);
    return values(text, options);
  };
  CHECK(settled(R"(line 2, column "b": "1.234" may have decimals or thousands. Set .decimal)", "a;b\n1;1.234",
                {.decimal = ','}) == Values{1, 1234});
  CHECK(settled(".decimal", "a,b\n1,\"1,234\"", {.decimal = '.'}) == Values{1, 1234});
  CHECK(settled(".separator = ';'", "x\n1,5\n2,5", {.separator = ';'}) == Values{1.5, 2.5});
  CHECK(settled(".skip_lines = 1", "Title\n1,2\n3,4", {.skip_lines = 1}) == Values{1, 2, 3, 4});
  CHECK(settled("line 1 may be names or data", "id,2024\n1,2", {.header = true}) == Values{1, 2});
  CHECK(settled(".header", "0,1,2\n0,1,2", {.header = true}) == Values{0, 1, 2});
  CHECK(settled(".header", "0,1,2\n3,4,5", {.header = false}) == Values{0, 1, 2, 3, 4, 5});
  CHECK(settled(".missing", "a,b\n1,\nNA,4", {.missing = -1}) == Values{1, -1, -1, 4});
  CHECK(settled(".missing", "1,\n3,4", {.missing = -1}) == Values{1, -1, 3, 4});
  CHECK(settled(".last_row", "a,b\n1,2\n3,4\nTotal,6", {.last_row = false}) == Values{1, 2, 3, 4});
  CHECK(read("a;b\n0,5;1.234").numbers({"b"}).to_vector<double>() == Values{1234});
}

TEST_CASE_FIXTURE(CsvFiles, "a bad CSV row is named by its line") {
  refused("line 3 has 1 fields, and the table has 2", "a,b\n1,2\n3\n4,5");
  refused("line 3 has 3 fields", "a,b\n1,2\n3,4,5");
  refused("line 1 fills 1 fields", "1\n2,3\n4,5");
  refused(R"(line 5, column "b": "" is a missing value)", "\"a\na\",b\r\n1,2\r\n\r\n3,");
  refused("line 3: a quote", "a,b\n1,2\n3,\"4\n5,6");
  refused("line 3: a quote", "a,b\n1,2\n3,\"4\"5");
  refused(R"(line 3, column "b": "2.5" is not written with .decimal = ',')", "a;b\n1;1,5\n2;2.5");
  for (const std::string word : {"x", "2 kg", "1.2.3", "+-1", "1 23", "0x10", "5%", "1e999"}) {
    refused(R"(line 3, column "b": ")" + word + "\" is not a number", "a,b\n1,2\n3," + word);
  }
  const fg::Table table = read("a,b,c,d,d\n1.5,1e40,9007199254740993,0,0");
  expect_bad_file("\"1.5\" is no value of int32", [&] { return table.numbers<int>({"a"}); });
  expect_bad_file("\"1e40\" is no value of float32", [&] { return table.numbers({"b"}); });
  expect_bad_file("read exactly", [&] { return table.numbers<std::int64_t>({"c"}); });
  expect_bad_file("2 columns named \"d\"", [&] { return table.numbers({"d"}); });
  expect_bad_file(R"(0 columns named "e". Its columns are "a, b)", [&] { return table.columns_except({"e"}); });
}

TEST_CASE_FIXTURE(CsvFiles, "what is no table is refused") {
  refused("no rows", "\n ,\n");
  refused("no rows", "a,b");
  refused("zero bytes", "PK\3\4\0"s);
  refused("UTF-16", "\xff\xfe\0\xdc\x31\0"s);
  refused("max_bytes = 2", "1,2", {.max_bytes = 2});
  refused("more than 1000000 columns", std::string(1'000'000, ',') + "1", {.separator = ','});
  support::expect_error(fg::ErrorCode::invalid_option, {"decimal"}, [&] { return read("1", {.decimal = ';'}); });
}

TEST_CASE_FIXTURE(CsvFiles, "a column is numeric if most of what it holds is") {
  const fg::Table table = fg::read_csv(holding("a,b,c\n1,x,\n\n2,y,NA\noops,3,4\n"), {.header = true});
  CHECK((table.is_numeric("a") && !table.is_numeric("b") && table.is_numeric("c")));
  CHECK(table.texts("c") == std::vector<std::string_view>{"", "NA", "4"});
  CHECK(table.line(1) == 4);
}

TEST_CASE_FIXTURE(CsvFiles, "labels are numbered in sorted order, or as given") {
  const fg::Table table = read(
      "day,x,kind,grade,gap\n1 May,1,dog,10,\n2 May,2,\xc2\xa0"
      "cat ,9,y\n3 May,3,dog,10,y");
  CHECK(table.columns_except({"day", "kind", "gap"}) == Names{"x", "grade"});
  CHECK(table.numbers<int>({"Grade", "x"}) == fg::HostArray::of(std::vector{10, 1, 9, 2, 10, 3}, {3, 2}));
  CHECK(table.labels("kind").classes == Names{"cat", "dog"});
  CHECK(table.labels("kind").indices == fg::HostArray::of(std::vector{1, 0, 1}, {3}));
  CHECK(table.labels("grade").classes == Names{"9", "10"});
  CHECK(table.labels("kind", {"dog", "eel", "cat"}).indices.to_vector<int>() == std::vector{0, 2, 0});
  expect_bad_file(R"(line 3, column "kind": "cat" is none)", [&] { return table.labels("kind", {"dog"}); });
  expect_bad_file(R"(line 2, column "gap": "" is no label)", [&] { return table.labels("gap"); });
}

TEST_CASE("numbers are the same with and without from_chars") {
  for (const std::string text :
       {"1",  "-0.1", ".5", "5.",  "1e3",  "1E-3", "-Inf", "infinity", "nan",    "",       "-",      ".",    "1e",
        "e1", "1-2",  "+1", "--1", "0x10", " 1",   "1 ",   "1e999",    "1e-999", "0e-999", "5e-324", "1.2.3"}) {
    CHECK_MESSAGE(fg::detail::csv::parse_by_stream(text) == fg::detail::csv::parse_plain(text), text);
  }
}
