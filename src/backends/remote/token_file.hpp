#pragma once

#include <filesystem>
#include <string>

#include "backends/remote/access.hpp"

// The token that a server makes for itself, and how its owner's clients find it. Each server has its own, so that a
// client which reaches a stranger's port gives away nothing that opens another.

namespace treadle::remote {

std::string new_token();

/// Holds the token of the server at a loopback address while it lives, where only this user can read it.
class TokenFile {
 public:
  /// Also deletes the files of servers that were killed.
  TokenFile(const Address& address, const std::string& token);
  TokenFile(const TokenFile&) = delete;
  TokenFile& operator=(const TokenFile&) = delete;
  ~TokenFile();

 private:
  bool write_in(const std::filesystem::path& folder, const Address& address, const std::string& token);

  std::filesystem::path path_;
  /// Its lock tells other servers that this one lives.
  int descriptor_ = -1;
};

/// The token that a server of this user's has left for `address`; empty if there is none.
std::string find_token(const Address& address);

}  // namespace treadle::remote
