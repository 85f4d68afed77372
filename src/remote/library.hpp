#pragma once

#include <cstdint>

#include "engine/backend.hpp"
#include "treadle/remote.hpp"

// What the core and the command ask of libtreadle_remote.so, which alone needs gRPC.

namespace treadle::remote {

inline constexpr int kDefaultPort = 8470;

struct ServeOptions {
  std::string host = "127.0.0.1";
  /// 0 lets the system choose.
  int port = kDefaultPort;
  /// Empty for the environment's token, or else a new one that this user's clients find.
  std::string token_file;
  std::string certificate_file;
  std::string key_file;
  /// Makes no token, and allows an address other than loopback without TLS and a token.
  bool insecure = false;
  int most_clients = 16;
  /// The bytes that one client may hold on one device; 0 for three quarters of what all clients may.
  std::int64_t client_memory = 0;
};

/// It serves until it is destroyed.
class Server {
 public:
  virtual ~Server() = default;
  /// "grpc://127.0.0.1:8470"
  virtual std::string address() const = 0;
};

/// What this process has sent to one server.
struct Traffic {
  std::int64_t messages = 0;
  std::int64_t bytes = 0;
  /// How often it waited for an answer.
  std::int64_t waits = 0;
};

class Library : public engine::Platform {
 public:
  virtual std::vector<Device> connect(std::string_view address, const ConnectOptions& options) = 0;
  virtual Origin origin(int index) = 0;
  virtual Traffic traffic(int index) = 0;
  virtual std::unique_ptr<Server> serve(const ServeOptions& options) = 0;
};

/// Loads it on the first call. Throws if this build has none.
Library& library();
/// Throws unless `device` is a remote one.
int index_of(Device device);

}  // namespace treadle::remote
