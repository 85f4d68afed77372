#include "tensor/tracing.hpp"

#include "core/fail.hpp"

namespace treadle {
namespace {
thread_local constinit int open_scopes = 0;
}  // namespace

TracerScope::TracerScope(Tracer* tracer) : outer_(current_tracer()), scope_(door::Stage::Tracing, tracer) {
  ++open_scopes;
}

TracerScope::~TracerScope() { --open_scopes; }

void Tensor::note_sizes_read() const {
  // Every op comes by here, and what another thread computes from this tensor would become a constant.
  if (open_scopes == 0) fail_trace("work that another thread does on a traced tensor");
  if (Tracer* tracer = current_tracer()) tracer->sizes_read(*this, std::nullopt);
}

void fail_trace(std::string_view what) {
  fail(ErrorKind::NotImplemented, "jit.trace cannot record {}; move it out of the traced function", what);
}

}  // namespace treadle
