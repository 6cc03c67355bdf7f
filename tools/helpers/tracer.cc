// devgate-tracer: started by a supervisor, never by hand.
#include <cstdlib>
#include <thread>

#include "proxy/escort/attachment.h"
#include "proxy/escort/confine.h"
#include "proxy/escort/serve.h"
#include "proxy/os/waiting.h"

int main() {
  namespace escort = devgate::escort;
  const auto child_signals = devgate::catch_signals({SIGCHLD});
  if (!child_signals) return EXIT_FAILURE;
  const escort::Confined confined = escort::become_tracer();
  auto init = escort::Task::open(1);
  if (!init) std::_Exit(EXIT_FAILURE);
  escort::Sandbox sandbox(confined.kind, std::move(*init));
  std::thread([&] {
    serve_lookups({escort::tracer::kLookupChannel, confined.lookup_carrier.get()}, sandbox,
                  confined.map_files.get());
  }).detach();
  serve_tracing({escort::tracer::kTracerChannel, confined.tracer_carrier.get()}, sandbox,
                child_signals->get());
  // The worker has gone. If the tracer exited now, it would be blamed for the sandbox's end.
  for (;;) devgate::wait_for_any({});
}
