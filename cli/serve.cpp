#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>
#include <future>

#include "command.hpp"
#include "remote/library.hpp"

namespace treadle::cli {
namespace {

/// How long a kernel, which nothing can interrupt, may delay the end.
constexpr std::chrono::seconds kGraceTime{3};

/// An idle OpenMP thread spins for milliseconds by default, perhaps on the core that a client or gRPC needs. OpenMP
/// reads its settings only as it is loaded, so the process starts again, with the setting that Python's side has.
void restart_with_short_spins() {
  if (std::getenv("GOMP_SPINCOUNT") || std::getenv("OMP_WAIT_POLICY")) return;
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  std::ifstream file("/proc/self/cmdline");
  std::deque<std::string> words;
  std::vector<char*> arguments;
  for (std::string word; std::getline(file, word, '\0');) arguments.push_back(words.emplace_back(word).data());
  if (error || arguments.empty()) return;
  arguments.push_back(nullptr);
  setenv("GOMP_SPINCOUNT", "10000", 1);
  execv(program.c_str(), arguments.data());
}

void serve(const remote::ServeOptions& options) {
  restart_with_short_spins();
  // Every thread that starts from here on leaves these signals to this one.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  std::unique_ptr<remote::Server> server = remote::library().serve(options);
  fmt::print("serving on {}\n", server->address());
  std::fflush(stdout);
  int signal = 0;
  sigwait(&stops, &signal);

  const std::future<void> stopped = std::async(std::launch::async, [&] { server.reset(); });
  if (stopped.wait_for(kGraceTime) == std::future_status::timeout) std::_Exit(0);
}

void define(CLI::App& command) {
  const auto options = std::make_shared<remote::ServeOptions>();
  command.add_option("--host", options->host, "The address to listen on; any but loopback needs TLS and a token")
      ->capture_default_str();
  command.add_option("--port", options->port, "0 lets the system choose")
      ->capture_default_str()
      ->check(CLI::Range(0, 65535));
  command.add_option("--token-file", options->token_file,
                     "The secret that clients need; by default TREADLE_TOKEN, or a new one for this user");
  command.add_option("--tls-cert", options->certificate_file, "The server's certificate chain, as PEM");
  command.add_option("--tls-key", options->key_file, "Its private key, as PEM");
  command.add_flag("--insecure", options->insecure, "Make no token, and allow any address without TLS and a token");
  command.add_option("--max-clients", options->most_clients, "How many clients may be connected at once")
      ->capture_default_str()
      ->check(CLI::Range(1, 4096));
  command
      .add_option("--client-memory", options->client_memory,
                  "What one client may hold on one device, such as 8GiB; by default three quarters of its memory")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 50));
  command.callback([options] { serve(*options); });
}

const Command kServe("serve", "Offer this machine's devices to other processes, over gRPC", define);

}  // namespace
}  // namespace treadle::cli
