#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>
#include <memory>

#include "commands.hpp"

namespace treadle::cli {
namespace {

void add_devices(CLI::App& app) {
  app.add_subcommand("devices", "List the devices, and say why a back end is unavailable")->callback(list_devices);
}

void add_bench(CLI::App& app) {
  constexpr std::int64_t kLargestSize = 20000;
  const auto options = std::make_shared<BenchOptions>();
  CLI::App* command = app.add_subcommand("bench", "Time matmul, determinant and eigenvalues on each device");
  command->add_option("--size", options->sizes, "The sides of the square float32 matrices")
      ->check(CLI::Range(std::int64_t{1}, kLargestSize))
      ->delimiter(',')
      ->capture_default_str();
  command->callback([options] { bench(*options); });
}

int run(int argc, char** argv) {
  CLI::App app("Tools for Treadle, the tensor library", "treadle");
  app.set_version_flag("--version", "treadle " TREADLE_VERSION);
  app.require_subcommand(0, 1);
  add_devices(app);
  add_bench(app);
  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) std::cout << app.help();
  return 0;
}

}  // namespace
}  // namespace treadle::cli

int main(int argc, char** argv) {
  try {
    return treadle::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "treadle: " << error.what() << '\n';
    return 1;
  }
}
