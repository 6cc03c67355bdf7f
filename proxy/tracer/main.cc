// devgate-tracer: started by a supervisor, never by hand.
#include <cstdlib>
#include <thread>

#include "proxy/ipc/attachment.h"
#include "proxy/os/waiting.h"
#include "proxy/tracer/confine.h"
#include "proxy/tracer/serve.h"

int main() {
  namespace tracer = devgate::tracer;
  const auto child_signals = devgate::os::catch_signals({SIGCHLD});
  if (!child_signals) return EXIT_FAILURE;
  const tracer::Confined confined = tracer::become_tracer();
  auto init = devgate::os::Task::open(1);
  if (!init) std::_Exit(EXIT_FAILURE);
  tracer::Sandbox sandbox(confined.kind, std::move(*init));
  std::thread([&] {
    serve_lookups({tracer::kLookupChannel, confined.lookup_carrier.get()}, sandbox,
                  confined.map_files.get());
  }).detach();
  serve_tracing({tracer::kTracerChannel, confined.tracer_carrier.get()}, sandbox,
                child_signals->get());
  // The worker has gone. If the tracer exited now, it would be blamed for the sandbox's end.
  for (;;) devgate::os::wait_for_any({});
}
