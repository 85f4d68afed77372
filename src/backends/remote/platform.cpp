// What the core sees of this library.

#include <cstdlib>

#include "backends/remote/client/backend.hpp"
#include "backends/remote/server/listener.hpp"
#include "core/fail.hpp"

namespace treadle::remote {
namespace {

class RemotePlatform final : public Library {
 public:
  static RemotePlatform& instance() {
    static auto* const platform = new RemotePlatform;
    return *platform;
  }

  std::vector<Device> connect(std::string_view text, const ConnectOptions& options) override {
    if (is_forked()) fail("{}", kForkedReason);
    const Address address = Address::parse(text);
    if (const std::lock_guard guard(mutex_); const KnownServer* server = find(address, options)) return server->devices;
    auto connection = std::make_unique<Connection>(address, ClientAccess(address, options));
    // After gRPC and OpenSSL have registered theirs, so that it runs before they clean up.
    std::atexit([] { instance().close_all(); });

    const std::lock_guard guard(mutex_);
    if (const KnownServer* server = find(address, options)) return server->devices;  // another thread was first
    const wire::Welcome& welcome = connection->welcome();
    if (entries_.size() + welcome.devices_size() > INT16_MAX)
      fail("a process can connect to at most {} devices in its life", INT16_MAX);
    KnownServer& server = servers_.emplace_back(KnownServer{std::move(connection), options.token, {}});
    for (int index = 0; index < welcome.devices_size(); ++index) {
      server.devices.emplace_back(DeviceType::Remote, static_cast<int>(entries_.size()));
      entries_.push_back({*server.connection, index, make_backend(*server.connection, index)});
    }
    return server.devices;
  }

  Origin origin(int index) override {
    const Entry& device = entry(index);
    return {device.connection.url(), Device(device.connection.welcome().devices(device.index).id())};
  }
  Traffic traffic(int index) override { return entry(index).connection.traffic(); }
  std::unique_ptr<Server> serve(const ServeOptions& options) override { return start_server(options); }

  int device_count() override {
    if (is_forked()) return 0;
    const std::lock_guard guard(mutex_);
    return static_cast<int>(entries_.size());
  }
  std::string why_unavailable() override {
    return std::string(is_forked() ? kForkedReason
                                   : "no server is connected; call remote.connect(\"grpc://host:port\")");
  }
  engine::Backend& backend(int index) override { return *entry(index).backend; }

 private:
  struct KnownServer {
    std::unique_ptr<Connection> connection;
    std::string given_token;
    std::vector<Device> devices;
  };

  struct Entry {
    Connection& connection;
    int index;
    std::unique_ptr<engine::Backend> backend;
  };

  const Entry& entry(int index) {
    if (is_forked()) fail("{}", kForkedReason);
    const std::lock_guard guard(mutex_);
    return entries_.at(index);
  }

  /// A token that differs from the server's last is for the server to judge. Connections to the address that have ended
  /// are given up.
  const KnownServer* find(const Address& address, const ConnectOptions& options) {
    for (const KnownServer& server : servers_) {
      if (server.connection->url() != address.url()) continue;
      if (!server.connection->is_open()) {
        server.connection->give_up();
      } else if (options.token.empty() || options.token == server.given_token) {
        return &server;
      }
    }
    return nullptr;
  }

  void close_all() {
    if (is_forked()) return;
    const std::lock_guard guard(mutex_);
    for (const KnownServer& server : servers_) server.connection->close();
  }

  std::mutex mutex_;
  std::deque<KnownServer> servers_;
  std::deque<Entry> entries_;
};

}  // namespace
}  // namespace treadle::remote

extern "C" treadle::engine::Platform* treadle_platform() { return &treadle::remote::RemotePlatform::instance(); }
