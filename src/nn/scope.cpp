// Tells a trace which module is running.

#include "nn/scope.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <typeinfo>

#include "tensor/tracing.hpp"

namespace treadle::nn {
namespace {

thread_local constinit const Module* running = nullptr;

class Entered {
 public:
  Entered(const Module& module, const std::string& name)
      : scope_(current_tracer()->scope), outer_length_(scope_.size()), outer_(std::exchange(running, &module)) {
    scope_ += (scope_.empty() ? "" : "/") + name;
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
  ~Entered() {
    scope_.resize(outer_length_);
    running = outer_;
  }

 private:
  std::string& scope_;
  std::size_t outer_length_;
  const Module* outer_;
};

}  // namespace

std::string class_name(const Module& module) {
  const char* mangled = typeid(module).name();
  const std::unique_ptr<char, void (*)(void*)> full(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name = full ? full.get() : mangled;
  if (name.ends_with('>')) name.resize(name.find('<'));
  return name.substr(name.rfind(':') + 1);
}

std::string Module::path_to(const Module& descendant) const {
  for (const auto& [name, child] : children_) {
    if (child.get() == &descendant) return name;
    if (const std::string rest = child->path_to(descendant); !rest.empty()) return (name + '/').append(rest);
  }
  return {};
}

Tensor Module::operator()(const Tensor& input) {
  const CompoundCall call;
  if (!is_tracing()) return forward(input);
  const std::string path = running ? running->path_to(*this) : "";
  const Entered entered(*this, path.empty() ? class_name(*this) : path);
  return forward(input);
}

}  // namespace treadle::nn
