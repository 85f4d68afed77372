#include "backends/remote/client/stream.hpp"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <mutex>

#include "backends/remote/wire.hpp"
#include "protocol.grpc.pb.h"

namespace treadle::remote {
namespace {

/// The least that gRPC's rules allow. The server answers pings on a thread of its own, however long its devices work.
constexpr int kPingAfterMilliseconds = 10'000;

std::shared_ptr<grpc::Channel> open_channel(const Address& address, const ClientAccess& access) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMostMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingAfterMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, access.timeout_milliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Otherwise a new connection would wait out the back-off of an earlier one that failed.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (address.is_loopback()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (address.host == "localhost") arguments.SetSslTargetNameOverride(address.host);
  const auto credentials = access.uses_tls ? grpc::SslCredentials({access.trusted_certificates, "", ""})
                                           : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel("dns:///" + address.endpoint(), credentials, arguments);
}

class GrpcStream final : public Stream {
 public:
  GrpcStream(const Address& address, const ClientAccess& access)
      : stub_(wire::Devices::NewStub(open_channel(address, access))) {
    if (!access.token.empty()) context_.AddMetadata(kAuthorizationKey, authorization_for(access.token));
    context_.set_initial_metadata_corked(true);
    call_ = stub_->Attach(&context_);
  }

  bool write(const wire::Request& request) override {
    const std::lock_guard guard(write_mutex_);
    return !is_finished_ && call_->Write(request);
  }
  bool read(wire::Reply& reply) override { return call_->Read(&reply); }
  std::string finish() override {
    // The call has ended, so a write that is under way fails at once.
    const std::lock_guard guard(write_mutex_);
    is_finished_ = true;
    const grpc::Status status = call_->Finish();
    if (status.error_code() == grpc::UNIMPLEMENTED) return "it is not a server of `treadle serve`";
    return status.error_message().empty() ? "it ended the call" : status.error_message();
  }
  void cancel() override { context_.TryCancel(); }

 private:
  std::unique_ptr<wire::Devices::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::Request, wire::Reply>> call_;
  /// gRPC lets no write overlap or follow `Finish`.
  std::mutex write_mutex_;
  bool is_finished_ = false;
};

}  // namespace

std::unique_ptr<Stream> open_stream(const Address& address, const ClientAccess& access) {
  return std::make_unique<GrpcStream>(address, access);
}

}  // namespace treadle::remote
