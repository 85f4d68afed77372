#include <cerrno>
#include <cstdio>
#include <iostream>
#include <system_error>

#include "command.hpp"

namespace treadle::cli {
namespace {

struct Entry {
  const char* name;
  const char* description;
  void (*define)(CLI::App& command);
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

int run(int argc, char** argv) {
  CLI::App app("Tools for Treadle, the tensor library", "treadle");
  app.set_version_flag("--version", "treadle " TREADLE_VERSION);
  app.require_subcommand(0, 1);
  for (const Entry& entry : entries()) entry.define(*app.add_subcommand(entry.name, entry.description));
  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) std::cout << app.help();
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write the output");
  return 0;
}

}  // namespace

Command::Command(const char* name, const char* description, void (*define)(CLI::App& command)) {
  entries().push_back({name, description, define});
}

}  // namespace treadle::cli

int main(int argc, char** argv) {
  try {
    return treadle::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "treadle: " << error.what() << '\n';
    return 1;
  }
}
