#include "backends/remote/server/listener.hpp"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "backends/remote/access.hpp"
#include "backends/remote/server/session.hpp"
#include "backends/remote/token_file.hpp"
#include "core/fail.hpp"
#include "protocol.grpc.pb.h"

namespace treadle::remote {
namespace {

using Call = grpc::ServerReaderWriter<wire::Reply, wire::Request>;

/// A client whose machine has vanished, or that is suspended, is dropped after the sum of these.
constexpr int kPingAfterMilliseconds = 60'000;
constexpr int kPingTimeoutMilliseconds = 120'000;
/// For polling, for health checks, and for turning clients away.
constexpr int kSpareThreads = 32;

class CallPeer final : public Peer {
 public:
  CallPeer(grpc::ServerContext& context, Call& call) : context_(context), call_(call) {}

  void send(const wire::Reply& reply) override { is_gone_ = is_gone_ || !call_.Write(reply); }
  bool is_gone() override { return is_gone_ || context_.IsCancelled(); }

 private:
  grpc::ServerContext& context_;
  Call& call_;
  bool is_gone_ = false;
};

class Listener final : public Server, private wire::Devices::Service {
 public:
  explicit Listener(const ServeOptions& options)
      : address_(options.host, options.port),
        access_(address_, options),
        most_clients_(options.most_clients),
        offer_(offer_all_devices(options.client_memory)) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    builder.AddListeningPort("dns:///" + address_.endpoint(), credentials(), &address_.port);
    // Otherwise a second server would share the port, and get every other client.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kMostMessageBytes);
    // A small message could unpack to any size.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(most_clients_ + kSpareThreads));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingAfterMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // Clients ping all the while, to tell a long computation from a dead server.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    server_ = builder.BuildAndStart();
    if (!server_) {
      fail(ErrorKind::Io, "cannot listen on {}: the port is taken, the address is not this machine's{}",
           Address(options.host, options.port).endpoint(), access_.key.empty() ? "" : ", or the key does not fit");
    }
    try {
      if (access_.has_made_token) token_file_.emplace(address_, access_.token);
    } catch (...) {
      stop();
      throw;
    }
    server_->GetHealthCheckService()->SetServingStatus(wire::Devices::service_full_name(), true);
  }

  ~Listener() override { stop(); }

  std::string address() const override { return address_.url(); }

 private:
  void stop() {
    // Before the port is free, since a successor's file has the same name.
    token_file_.reset();
    // Calls never end of themselves, so they are cancelled at once.
    server_->Shutdown(std::chrono::system_clock::now());
  }

  std::shared_ptr<grpc::ServerCredentials> credentials() const {
    if (access_.key.empty()) return grpc::InsecureServerCredentials();
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({access_.key, access_.certificate});
    return grpc::SslServerCredentials(tls);
  }

  grpc::Status Attach(grpc::ServerContext* context, Call* call) override {
    const auto given = context->client_metadata().find(kAuthorizationKey);
    const bool has_token = given != context->client_metadata().end();
    if (!access_.admits(has_token ? std::string_view(given->second.data(), given->second.size()) : ""))
      return {grpc::UNAUTHENTICATED, has_token ? "the token is wrong" : "it needs a token, such as in TREADLE_TOKEN"};
    grpc::Status status{grpc::RESOURCE_EXHAUSTED, fmt::format("it has its limit of {} clients", most_clients_)};
    if (++clients_ <= most_clients_) status = serve(*context, *call);
    --clients_;
    return status;
  }

  grpc::Status serve(grpc::ServerContext& context, Call& call) {
    try {
      CallPeer peer(context, call);
      Session session(offer_, peer);
      for (wire::Request request; !peer.is_gone() && call.Read(&request);) session.handle(request);
      // The end of the requests cannot be told from one that does not parse.
      return {grpc::INVALID_ARGUMENT, "the requests ended, or one was unreadable or too large"};
    } catch (const std::exception& error) {
      return {grpc::INVALID_ARGUMENT, error.what()};
    }
  }

  Address address_;
  const ServerAccess access_;
  const int most_clients_;
  std::atomic<int> clients_{0};
  Offer offer_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<TokenFile> token_file_;
};

}  // namespace

std::unique_ptr<Server> start_server(const ServeOptions& options) { return std::make_unique<Listener>(options); }

}  // namespace treadle::remote
