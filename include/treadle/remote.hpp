#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/device.hpp"

// The devices of another process, which `treadle serve` offers.

namespace treadle::remote {

/// A field that is empty is taken from the environment. The connection uses TLS if there is a `ca_file`, or if a token
/// has to leave this machine.
struct ConnectOptions {
  /// The server's secret. From the environment: TREADLE_TOKEN, or the file that TREADLE_TOKEN_FILE names. Or else the
  /// one that a server of this user's, on this machine, has made for itself.
  std::string token;
  /// The PEM certificates to trust, in place of the system's. From the environment: TREADLE_CA_FILE.
  std::string ca_file;
  /// A server that has been silent for 10 seconds is pinged, and is given up if it does not answer in this many more.
  /// From the environment: TREADLE_REMOTE_TIMEOUT, or else 20.
  std::optional<double> timeout = {};
};

/// The devices of the server at `address`, "grpc://host:port", in its order: the CPU first. They are named `remote:N`,
/// in the order of connection, and an address that is still connected gives the same ones again. `device_info` tells
/// their names and memory. Throws `ErrorKind::Connection` within 10 seconds if the server cannot be reached.
std::vector<Device> connect(std::string_view address, const ConnectOptions& options = {});

/// What a remote device really is.
struct Origin {
  /// "grpc://host:port"
  std::string address;
  /// Its name on the server, such as "cpu" or "xla:3".
  Device device;
};
Origin origin(Device device);

}  // namespace treadle::remote
