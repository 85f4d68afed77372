#pragma once

#include <string>
#include <string_view>

#include "remote/library.hpp"

// Addresses, tokens and certificates: who may talk to whom, and how.

namespace treadle::remote {

struct Address {
  /// Reads "grpc://host:port", where the port may be left out. Throws `ErrorKind::Value`.
  static Address parse(std::string_view text);
  /// An IPv6 `host` may be in brackets.
  Address(std::string_view host, int port);

  /// Judged by its spelling: a name that merely resolves to this machine is not.
  bool is_loopback() const;
  /// "host:port", with "localhost" as a number, so that no name server can send it elsewhere.
  std::string endpoint() const;
  std::string url() const;

  std::string host;
  int port;
};

struct ClientAccess {
  ClientAccess(const Address& address, const ConnectOptions& options);

  std::string token;
  /// Empty for the system's.
  std::string trusted_certificates;
  bool uses_tls;
  /// How long a ping may go unanswered.
  int timeout_milliseconds;
};

struct ServerAccess {
  /// Throws if the options would expose the server, or its token, more than they say.
  ServerAccess(const Address& address, const ServeOptions& options);

  /// Whether a client with this "authorization" may come in. The time does not depend on how much of it is right.
  bool admits(std::string_view authorization) const;

  std::string token;
  /// None was given, so the server has to leave this one for its owner's clients.
  bool has_made_token = false;
  /// Both empty without TLS.
  std::string certificate;
  std::string key;
};

inline constexpr const char* kAuthorizationKey = "authorization";
inline std::string authorization_for(const std::string& token) { return "Bearer " + token; }

}  // namespace treadle::remote
