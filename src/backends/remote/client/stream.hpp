#pragma once

#include "backends/remote/access.hpp"
#include "protocol.pb.h"

namespace treadle::remote {

/// The client's end of one call. One thread may read while another writes, and any may cancel.
class Stream {
 public:
  virtual ~Stream() = default;

  /// These two wait, and give false once the call has ended. The first write makes the connection. A server that stops
  /// answering ends the call after its timeout, provided that some thread is reading.
  virtual bool write(const wire::Request& request) = 0;
  virtual bool read(wire::Reply& reply) = 0;
  /// Why the call ended, once a read has failed.
  virtual std::string finish() = 0;
  virtual void cancel() = 0;
};

std::unique_ptr<Stream> open_stream(const Address& address, const ClientAccess& access);

}  // namespace treadle::remote
