// A hook that sees each request and each close, for tracing.
#pragma once

#include <memory>

#include "proxy/worker/gate/request.h"

namespace devgate::gate {

class RequestObserver : public drivers::Interface {
 public:
  // Returns null, or a wrapper around `caller` that the gate destroys when the request ends.
  virtual std::unique_ptr<Caller> observe(const Request& request, Caller& caller) = 0;
  virtual void closing(const OpenFile& file) = 0;
};

}  // namespace devgate::gate
