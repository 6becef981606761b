#include <fusegrad/io/csv.hpp>
#include <support/files.hpp>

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

  [[nodiscard]] std::vector<int> classes(const std::string& column, const Names& given = {}) const {
    return read(column, {.separator = ';', .header = false}).labels("0", given).indices.to_vector<int>();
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
           "Sales;\n;\na;b\n1,5;2\n\n-3;1234,5\n\n",
           "a,b\r\r\n1.5,2\r\r\n-3,1234.5\r\r\n",
           "a;b\n1,5;2\n-3;1\240234,5\n",
           "# by me, today\n# a,b\n1.5,2\n# a remark\n-3,1234.5\n",
           "a,b\n1.5,2\na,b\n-3,1234.5\n",
       }) {
    INFO(std::string(text));
    CHECK(read(text).columns() == Names{"a", "b"});
    CHECK(values(text) == Values{1.5, 2, -3, 1234.5});
  }
  CHECK(read("\xff\xfe\xe9\0\t\0b\0\n\0\x31\0\t\0\x32\0"s).columns() == Names{"\xc3\xa9", "b"});
  CHECK(values("\xfe\xff\0\x31\0;\0\x32"s) == Values{1, 2});
}

TEST_CASE_FIXTURE(CsvFiles, "a table needs neither a header nor a second column") {
  CHECK(read("1,cat\n2,dog").columns() == Names{"0", "1"});
  CHECK(values("1,5;2,5\n3,5;4,5") == Values{1.5, 2.5, 3.5, 4.5});
  CHECK(values("1,2,3\n4,5,6") == Values{1, 2, 3, 4, 5, 6});
  CHECK(values("1,5\n2,-5") == Values{1, 5, 2, -5});
  CHECK(read("0,1,oak\n0.5,1.5,oak").rows() == 2);
  CHECK(read("5.1,3.5,oak\n4.9,3,elm\n4.7,3.2,elm").rows() == 3);
  CHECK(values("# x y\n1.250e+00 2\n3 4") == Values{1.25, 2, 3, 4});
  CHECK(values("body mass\n1.250\n2.500") == Values{1.25, 2.5});
  CHECK(values("on,off\nTRUE,false") == Values{1, 0});
}

TEST_CASE_FIXTURE(CsvFiles, "a header may be numbers, or stand above words") {
  const auto has = [&](const Names& columns, int rows, const std::string& text) {
    INFO(text);
    const fg::Table table = read(text);
    CHECK(table.columns() == columns);
    CHECK(table.rows() == rows);
  };
  has({"0", "1", "2", "label"}, 2, "0,1,2,label\n0.5,1.5,2.5,a\n3.5,4.5,5.5,b\n");
  has({"0", "1"}, 3, "0,1\n0.5,1.5\n2.5,3.5\n4.5,5.5\n");
  has({"", "0", "1"}, 2, ",0,1\n0,0.5,1.5\n1,2.5,3.5\n");
  has({"400", "410", "class"}, 3, "400,410,class\n0.11,0.12,oak\n0.21,0.22,elm\n0.31,0.32,oak\n");
  has({"country", "2023", "2024"}, 2, "country,2023,2024\nNorway,1.5,2.5\nChile,3.5,4.5\n");
  has({"0", "x", "kind"}, 2, "\"x\" \"kind\"\n\"1\" 0.5 \"a b\"\n\"2\" 1.5 \"c\"\n");
  has({"text", "label"}, 3, "text,label\ngood day,pos\n# 1 fan here,pos\nbad day,neg\n");
  has({"text", "label"}, 4, "text,label\nI give it 5 stars,pos\na very bad day,neg\nok,pos\nnot for me,neg\n");
  has({"room", "kind"}, 3, "room,kind\nRoom 1 east,big\nRoom 2 west,small\nRoom 3 east,big\n");
}

TEST_CASE_FIXTURE(CsvFiles, "a first row that may be names or data is neither, until the option says") {
  for (const char* text : {"id,2024\n1,2", "0,1,2\n0,1,2", "0,1,2\n3,4,5", "0\n0.5", "1,2\n3.5,4.5", "a,b\nc,d",
                           "country,2023,2024\nNorway,5400,5500", "401.5,405.9\n0.1,0.2", "a,x\nb,x\nc,x"}) {
    INFO(std::string(text));
    expect_bad_file("line 1 may be names or data", [&] { return read(text); });
    CHECK(read(text, {.header = false}).rows() == read(text, {.header = true}).rows() + 1);
  }
  refused(".header", "0.5,1.5,kind\n1,2,a\n1,2,a\n1,2,b\n1,2,b");
}

TEST_CASE_FIXTURE(CsvFiles, "separators inside fields stay there") {
  using Texts = std::vector<std::string_view>;
  CHECK(read("1,12|28|878,0\n2,18|10749|35,1").texts("1") == Texts{"12|28|878", "18|10749|35"});
  CHECK(read("id,tags\n1,12;28\n2,18;35").texts("tags") == Texts{"12;28", "18;35"});
  CHECK(read("name\tage\nDoe, J\t31\nRoe, R\t45").texts("name") == Texts{"Doe, J", "Roe, R"});
  refused("between commas or semicolons. Set .separator", "1,a;b,0\n2,c;d,1");
  refused("line 3 has 3 fields", "text,n\ngood,1\n# 1 fan, truly,2\nbad,3");
}

TEST_CASE_FIXTURE(CsvFiles, "a row without values is a row") {
  for (const char* text : {"a,b\n1.5,1.5\n,\n3.5,3.5\n", "a\n1.5\n\"\"\n3.5\n", "a\n1.5\n\n3.5\n\n"}) {
    INFO(std::string(text));
    refused(R"(line 3, column "a": "" is a missing value. Set .missing)", text);
    CHECK(read(text, {.missing = -1}).numbers({"a"}).to_vector<double>() == Values{1.5, -1, 3.5});
    CHECK(read(text, {.empty_rows = false}).numbers({"a"}).to_vector<double>() == Values{1.5, 3.5});
  }
  CHECK(values("a,b\n1,2\n,\n", {.missing = -1}) == Values{1, 2, -1, -1});
  refused("if it is a row, set .skip_lines = 0", ",\n1.5,2\n3,4.5", {.missing = -1});
  CHECK(read("word\na\nword", {.header = true}).rows() == 2);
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
  CHECK(settled(".skip_lines = 1", "Title\n1,2\n3,-4", {.skip_lines = 1}) == Values{1, 2, 3, -4});
  CHECK(settled("\"1,5\" may be two numbers", "1,5\n2,25\n3", {.decimal = ','}) == Values{1.5, 2.25, 3});
  CHECK(settled(".separator = ','", "1,5\n2,25", {.separator = ','}) == Values{1, 5, 2, 25});
  CHECK(settled(".missing", "a,b\n1,\nNA,4", {.missing = -1}) == Values{1, -1, -1, 4});
  CHECK(settled(".missing", "1,\n3,4", {.missing = -1}) == Values{1, -1, 3, 4});
  CHECK(settled(".last_row", "a,b\n1,2\n3,4\nTotal,6", {.last_row = false}) == Values{1, 2, 3, 4});
  CHECK(read("a;b\n0,5;1.234").numbers({"b"}).to_vector<double>() == Values{1234});
}

TEST_CASE_FIXTURE(CsvFiles, "a bad CSV row is named by its line") {
  refused("line 3 has 1 fields, and the table has 2", "a,b\n1,2\n3\n4,5");
  refused("line 3 has 3 fields", "a,b\n1,2\n3,4,5");
  refused("line 1 fills 1 fields", "1\n2.5,3\n4,5");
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
  refused("zero bytes", "a\0b"s);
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
  expect_bad_file(R"(line 2, column "gap": "" is a missing label)", [&] { return table.labels("gap"); });
}

TEST_CASE_FIXTURE(CsvFiles, "labels of one value, or in another case, are one class") {
  using Indices = std::vector<int>;
  CHECK(read("x,y\n1,1\n2,1.0\n3,2\n4,02\n").labels("y").classes == Names{"1", "2"});
  CHECK(classes("1\n1,0\n2\n02\n+2e0") == Indices{0, 0, 1, 1, 1});
  CHECK(classes("True\nTRUE\nfalse") == Indices{1, 1, 0});
  CHECK(classes("cat\nCat\ndog\nCAT") == Indices{0, 0, 1, 0});
  CHECK(classes("été\nÉTÉ\nкот\nКот\nStraße\nSTRASSE") == Indices{1, 1, 2, 2, 0, 0});
  CHECK(classes("café\ncafè\nCafé") == Indices{1, 0, 1});
  CHECK(classes("caf\u00e9\nCafe\u0301\nStra\u00dfe") == Indices{1, 1, 0});
  CHECK(classes("Vi\u1ec7t\nvie\u0323\u0302t\nvi\u1ebft") == Indices{0, 0, 1});
  CHECK(classes("\ud55c\uac00\n\u1112\u1161\u11ab\u1100\u1161\n\ud558\uac00") == Indices{1, 1, 0});
  CHECK(classes("\u30ac\u30b9\n\u30ab\u3099\u30b9\n\u30ab\u30b9") == Indices{1, 1, 0});
  CHECK(classes("9007199254740993\n9007199254740992") == Indices{1, 0});
  CHECK(classes("DOG\n1.0", {"1", "cat", "dog"}) == Indices{2, 0});
  CHECK(classes("Co\nCO", {"CO", "Co"}) == Indices{1, 0});
  expect_bad_file("\"co\" is none", [&] { return classes("co", {"CO", "Co"}); });
}

TEST_CASE_FIXTURE(CsvFiles, "labels that are missing, or may be another's spelling, need the classes") {
  for (const auto& [first, second, why] : {std::tuple("cat", "NA", "missing label"),
                                           {"cat", "?", "missing label"},
                                           {"1", "NaN", "missing label"},
                                           {"a", "A", "another case"},
                                           {"caf\xe9", "CAF\xc9", "another case"},
                                           {"caf\u00e9", "caf\xe9", "encoding"}}) {
    const std::string column = first + "\n"s + second;
    INFO(column);
    support::expect_error(fg::ErrorCode::bad_file, {"line 2", why, "pass labels() the classes"},
                          [&] { return classes(column); });
    CHECK(classes(column, {second, first}) == std::vector{1, 0});
  }
}
