#include "options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Trains an ensemble to predict one column of a table from the others.", "tabular");
  app.add_option("file", options.file, "A CSV or TSV file")->required();
  app.add_option("--target", options.target, "The column to predict; without a header, its number from 0")->required();
  app.add_option("--ignore", options.ignore, "A column to leave out")->allow_extra_args(false);
  app.add_flag_callback(
      "--classification", [&] { options.classify = true; }, "The default for text, and for at most 20 whole numbers");
  app.add_flag_callback("--regression", [&] { options.classify = false; }, "The default for other numbers");
  app.add_option("--validation", options.validation, "The share of rows to hold out")->capture_default_str();
  app.add_option("--steps", options.steps, "Batches to train on")->capture_default_str()->check(CLI::Range(2, 1 << 30));
  app.add_option("--seed", options.seed, "Picks the rows to hold out, and the first weights")->capture_default_str();

  app.option_defaults()->group("For a file that can be read in two ways");
  app.add_option("--separator", options.csv.separator, "Between fields");
  app.add_option("--decimal", options.csv.decimal, "The decimal mark");
  app.add_option("--header", options.csv.header, "Whether the first row names the columns: true or false");
  app.add_option("--skip-lines,--skip_lines", options.csv.skip_lines, "Lines above the table");
  app.add_option("--last-row,--last_row", options.csv.last_row, "Whether the last row is a sample: true or false");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));  // NOLINT(concurrency-mt-unsafe): no other thread has started
  }
  return options;
}
