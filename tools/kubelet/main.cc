// devgate-kubelet-plugin: tells kubelet of devgated's devices. It keeps no state of its own.
#include <sys/stat.h>

#include <CLI/CLI.hpp>

#include "proxy/os/files.h"
#include "proxy/os/locks.h"
#include "proxy/os/print_error.h"
#include "proxy/os/process.h"
#include "proxy/os/waiting.h"
#include "tools/common/daemon_socket.h"
#include "tools/common/parse_errors.h"
#include "tools/kubelet/daemon_view.h"
#include "tools/kubelet/endpoint.h"

namespace devgate::kubelet {
namespace {

struct Options {
  std::string socket = common::locate_daemon().socket;
  std::filesystem::path dir = "/var/lib/kubelet/device-plugins";
  uint32_t period = 2000;
};

class Plugin {
 public:
  explicit Plugin(Options options) : options_(std::move(options)) {}

  void refresh() {
    Result<Offers> offers = ask_daemon(options_.socket);
    tell("devgated", offers ? "it answers" : offers.error().message);
    // kubelet goes on counting a resource until it hears otherwise.
    for (auto& [name, resource] : resources_) {
      if (offers) resource.slots.clear();
      for (Slot& slot : resource.slots) slot.problem = offers.error().message;
    }
    for (auto& [name, slots] : std::move(offers).value_or(Offers())) {
      resources_[name].slots = std::move(slots);
    }
    for (auto& [name, resource] : resources_) publish(name, resource);
  }

 private:
  struct Resource {
    Slots slots;
    std::unique_ptr<Endpoint> endpoint;
  };

  void publish(const std::string& name, Resource& resource) {
    for (const Slot& slot : resource.slots)
      tell(slot.id, slot.problem.empty() ? "healthy" : "unhealthy: " + slot.problem);
    if (!resource.endpoint) resource.endpoint = make_endpoint(options_.dir, name);
    resource.endpoint->offer(resource.slots);
    const Result<bool> registered = resource.endpoint->keep_registered();
    if (registered.value_or(false)) told_.erase(resource_name(name));
    tell(resource_name(name), registered ? "registered" : registered.error().message);
  }

  // Logs the state only if it has changed.
  void tell(const std::string& subject, const std::string& state) {
    if (std::exchange(told_[subject], state) != state) os::print_error(subject + ": " + state);
  }

  Options options_;
  std::map<std::string, Resource> resources_;
  std::map<std::string, std::string> told_;
};

// Two plugins would take each other's sockets.
Result<os::UniqueFd> lock_out_others(const std::filesystem::path& dir) {
  const std::string path = dir / "devgate.lock";
  os::UniqueFd lock = TRY(explain(os::open_file(path, O_RDWR | O_CREAT, 0600), path));
  if (!os::lock_file(lock.get(), false))
    return fail(path + ": another devgate-kubelet-plugin is running");
  return lock;
}

Result<> serve(const Options& options) {
  ::umask(S_IRWXG | S_IRWXO);
  const os::UniqueFd stop = TRY(explain(os::catch_signals({SIGTERM, SIGINT}), "signalfd"));
  const os::UniqueFd lock = TRY(lock_out_others(options.dir));
  Plugin plugin(options);
  plugin.refresh();
  while (!os::wait_readable(stop.get(), std::chrono::milliseconds(options.period)))
    plugin.refresh();
  return {};
}

int run(int count, char** words) {
  Options options;
  CLI::App app("Advertises devgated's devices to kubelet", "devgate-kubelet-plugin");
  app.set_version_flag("--version", DEVGATE_VERSION);
  app.add_option("--socket", options.socket, "The daemon's socket")->type_name("PATH");
  app.add_option("--plugin-dir", options.dir, "Where kubelet.sock is")->type_name("DIR");
  app.add_option("--period", options.period, "How often to poll the daemon and kubelet")
      ->type_name("MILLISECONDS")
      ->check(CLI::Range(10, 60'000));
  common::escape_parse_errors(app);
  CLI11_PARSE(app, count, words);
  const Result<> served = serve(options);
  if (!served) os::print_error("devgate-kubelet-plugin: " + served.error().message);
  return served ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace devgate::kubelet

int main(int count, char** words) try {
  devgate::os::fill_standard_streams();
  return devgate::kubelet::run(count, words);
} catch (const std::exception& error) {
  devgate::os::print_error(error.what());
  return EXIT_FAILURE;
}
