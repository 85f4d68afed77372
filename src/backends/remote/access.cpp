#include "backends/remote/access.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>

#include "backends/remote/token_file.hpp"
#include "core/environment.hpp"
#include "core/fail.hpp"

namespace treadle::remote {
namespace {

constexpr int kLastPort = 65535;
constexpr std::size_t kLongestToken = 4096;

std::string read_file(const std::string& path, std::string_view what) {
  constexpr std::size_t kLongest = std::size_t{4} << 20;
  std::ifstream file(path, std::ios::binary);
  std::string text(kLongest + 1, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) {
    fail(errno == ENOENT ? ErrorKind::FileNotFound : ErrorKind::Io, "cannot read the {} file '{}': {}", what, path,
         std::strerror(errno));
  }
  if (!file.eof()) fail(ErrorKind::Value, "the {} file '{}' has more than {} bytes", what, path, kLongest);
  return text.substr(0, file.gcount());
}

std::string read_pem(const std::string& path, std::string_view what, std::string_view label) {
  if (path.empty()) return {};
  std::string text = read_file(path, what);
  if (text.find(fmt::format("{}-----", label)) == std::string::npos)
    fail(ErrorKind::Value, "'{}' holds no {} in PEM format", path, what);
  return text;
}

/// No message may quote a token.
std::string as_token(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr std::string_view kBlank = " \t\r\n";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  text = text.substr(0, text.find_last_not_of(kBlank) + 1);
  const bool is_printable = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
  if (text.empty() || text.size() > kLongestToken || !is_printable)
    fail(ErrorKind::Value, "a token must be one line of 1 to {} printable ASCII characters", kLongestToken);
  return std::string(text);
}

std::string token_in(const std::string& path) { return as_token(read_file(path, "token")); }

std::string token_of_environment() {
  if (const std::string token = environment("TREADLE_TOKEN"); !token.empty()) return as_token(token);
  const std::string path = environment("TREADLE_TOKEN_FILE");
  return path.empty() ? "" : token_in(path);
}

int timeout_in_milliseconds(std::optional<double> given) {
  constexpr double kLongest = 1e6;
  double seconds = given.value_or(20);
  if (const std::string text = environment("TREADLE_REMOTE_TIMEOUT"); !given && !text.empty()) {
    const char* end = text.data() + text.size();
    if (const auto parsed = std::from_chars(text.data(), end, seconds); parsed.ec != std::errc() || parsed.ptr != end)
      fail(ErrorKind::Value, "TREADLE_REMOTE_TIMEOUT is '{}', but must be a number of seconds", text);
  }
  if (!(seconds >= 1 && seconds <= kLongest))
    fail(ErrorKind::Value, "the timeout must be from 1 to {} seconds, but it is {}", kLongest, seconds);
  return static_cast<int>(seconds * 1000);
}

std::string joined(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

}  // namespace

Address::Address(std::string_view name, int port) : port(port) {
  host = name.starts_with('[') && name.ends_with(']') ? name.substr(1, name.size() - 2) : name;
  for (char& c : host) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  const bool is_name = host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string::npos;
  in6_addr number{};
  if (host.empty() || !(is_name || inet_pton(AF_INET6, host.c_str(), &number) == 1))
    fail(ErrorKind::Value, "'{}' is no host name or IP address", name);
}

Address Address::parse(std::string_view text) {
  constexpr std::string_view kScheme = "grpc://";
  std::string_view host = text.substr(std::min(kScheme.size(), text.size()));
  if (host.ends_with('/')) host.remove_suffix(1);
  int port = kDefaultPort;
  bool is_valid = text.starts_with(kScheme);
  if (const std::size_t colon = host.rfind(':'); colon != std::string_view::npos && !host.ends_with(']')) {
    const char* end = host.data() + host.size();
    const auto parsed = std::from_chars(host.data() + colon + 1, end, port);
    is_valid &= parsed.ec == std::errc() && parsed.ptr == end && port > 0 && port <= kLastPort;
    host = host.substr(0, colon);
  }
  if (!is_valid || (host.find(':') != std::string_view::npos && !host.starts_with('[')))
    fail(ErrorKind::Value, "'{}' is not the address of a server; expected 'grpc://host:port'", text);
  return {host, port};
}

bool Address::is_loopback() const {
  in_addr four{};
  in6_addr six{};
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || (inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six));
}

std::string Address::endpoint() const { return joined(host == "localhost" ? "127.0.0.1" : host, port); }

std::string Address::url() const { return "grpc://" + joined(host, port); }

ClientAccess::ClientAccess(const Address& address, const ConnectOptions& options)
    : token(options.token.empty() ? token_of_environment() : as_token(options.token)),
      trusted_certificates(read_pem(options.ca_file.empty() ? environment("TREADLE_CA_FILE") : options.ca_file,
                                    "certificate", "CERTIFICATE")),
      uses_tls(!trusted_certificates.empty() || (!token.empty() && !address.is_loopback())),
      timeout_milliseconds(timeout_in_milliseconds(options.timeout)) {
  if (token.empty() && address.is_loopback()) token = find_token(address);
}

ServerAccess::ServerAccess(const Address& address, const ServeOptions& options)
    : token(options.token_file.empty() ? token_of_environment() : token_in(options.token_file)),
      certificate(read_pem(options.certificate_file, "certificate", "CERTIFICATE")),
      key(read_pem(options.key_file, "private key", "PRIVATE KEY")) {
  if (certificate.empty() != key.empty()) fail(ErrorKind::Value, "TLS needs both --tls-cert and --tls-key");
  has_made_token = token.empty() && address.is_loopback() && !options.insecure;
  if (has_made_token) token = new_token();
  if (address.is_loopback() || (!key.empty() && !token.empty())) return;
  if (!options.insecure) {
    fail(ErrorKind::Value,
         "{} is not a loopback address, so it needs TLS (--tls-cert, --tls-key) and a token (--token-file or "
         "TREADLE_TOKEN); --insecure serves whoever can reach it",
         address.host);
  }
  if (!token.empty())
    fail(ErrorKind::Value, "a token would reach {} in clear; add TLS (--tls-cert, --tls-key)", address.host);
}

bool ServerAccess::admits(std::string_view authorization) const {
  if (token.empty()) return true;
  const std::string expected = authorization_for(token);
  volatile std::size_t difference = authorization.size() ^ expected.size();
  for (std::size_t i = 0; i < authorization.size(); ++i)
    difference = difference | static_cast<unsigned char>(authorization[i] ^ expected[i % expected.size()]);
  return difference == 0;
}

}  // namespace treadle::remote
