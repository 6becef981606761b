#include <fusegrad/io/csv.hpp>
#include <fusegrad/train/history.hpp>
#include <support/files.hpp>

using support::Files;

namespace {

fg::History two_epochs(std::string metric) {
  return {{"loss", std::move(metric)}, {{{{1234.5}, 1}, {{2, 0.25}, 0.5}}, {{{0.1}, 1}, {{3, 0.75}, 0.25}}}};
}

}  // namespace

TEST_CASE_FIXTURE(Files, "a history reads back from its CSV, whatever the locale") {
  const support::CommaLocale locale;
  fg::write_csv(path, two_epochs("accuracy"));
  CHECK(contents() == "epoch,loss,val_loss,val_accuracy,seconds\n1,1234.5,2,0.25,1.500000\n2,0.1,3,0.75,1.250000\n");

  fg::History history = two_epochs("=1+\"a,b\"");
  for (fg::Epoch& epoch : history.epochs) epoch.training = std::exchange(epoch.validation, {});
  fg::write_csv(path, history);
  CHECK(fg::read_csv(path).numbers({"'=1+\"a,b\""}).to_vector<float>() == std::vector{0.25F, 0.75F});
}

TEST_CASE_FIXTURE(Files, "a plot is the same in every locale, and text in it stays text") {
  const fg::History history = two_epochs("</text><script>&\x01\xff\xed\xa0\x80\xc3\xa9");
  fg::write_svg(path, history, {.title = "a < b"});
  const std::string svg = contents();
  CHECK(svg.find(">&lt;/text&gt;&lt;script&gt;&amp;&#xFFFD;&#xFFFD;&#xFFFD;&#xFFFD;&#xFFFD;\xc3\xa9<") != svg.npos);
  CHECK(svg.find(">a &lt; b<") != svg.npos);
  // The loss falls from 1234.5 to 0.1, across the whole width of an axis from 10^-1 to 10^4.
  CHECK(svg.find("\"M64.0 82.2L64.0 82.2L456.0 272.0\"") != svg.npos);

  const support::CommaLocale locale;
  fg::write_svg(path, history, {.title = "a < b"});
  CHECK(contents() == svg);
}

TEST_CASE_FIXTURE(Files, "any history can be plotted") {
  for (const support::Reals& losses : std::vector<support::Reals>{
           {}, {0}, {5, 5}, {-1e308, 1e308}, {1e-320, 1}, {0, 1e-320}, {1, std::nan(""), HUGE_VAL, 2}}) {
    fg::History history{{"loss"}, {}};
    for (const double loss : losses) history.epochs.push_back({{{loss}}});
    fg::write_svg(path, history);
    const std::string svg = contents();
    CHECK(svg.ends_with("</svg>\n"));
    CHECK_MESSAGE((svg.find("nan") == svg.npos && svg.find("inf") == svg.npos), svg);
  }
}
