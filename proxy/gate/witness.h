// Whoever records what the gate is asked.
#pragma once

#include <memory>

#include "proxy/gate/request.h"

namespace devgate {

class Witness : public Interface {
 public:
  // Null, or one that passes everything on to `caller`, and that goes when the request is over.
  virtual std::unique_ptr<Caller> attend(const Request& request, Caller& caller) = 0;
  virtual void closing(const OpenFile& file) = 0;
};

}  // namespace devgate
