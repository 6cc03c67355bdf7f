#include "tools/devgated/daemon.h"

#include <spdlog/spdlog.h>
#include <sys/wait.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

#include "drivers/sysfs/udev.h"
#include "policy/base/spelling.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"
#include "tools/devgated/admin_listener.h"
#include "tools/devgated/log.h"
#include "tools/devgated/metrics.h"
#include "tools/devgated/reconciler.h"
#include "tools/devgated/service_manager.h"

namespace devgate::daemon {
namespace {

namespace asio = boost::asio;
using Local = asio::local::stream_protocol;
using Events = asio::posix::stream_descriptor;

Result<os::UniqueFd> claim_socket(const std::filesystem::path& path) {
  TRY(explain(os::make_dirs(path.parent_path(), 0711), path.parent_path().native()));
  if (os::connect_to(path, SOCK_STREAM))
    return fail(
        path.native() +
        ": another devgated is listening on this socket; stop it, or name another with --socket");
  if (std::error_code error; std::filesystem::is_socket(path, error)) {
    std::filesystem::remove(path, error);
  }
  return explain(os::listen_at(path, SOCK_STREAM | SOCK_NONBLOCK, 0600), path.native());
}

void log_start(const std::string& socket, const DaemonState& daemon_state) {
  const LogFields digest("POLICY_DIGEST", daemon_state.policy_digest());
  spdlog::info("listening on {}, with {} sandboxes running", socket,
               daemon_state.broker()->list_and_gc().size());
}

class Daemon {
 public:
  // `metrics` may be null.
  Daemon(DaemonState& daemon_state, Metrics* metrics, os::UniqueFd socket,
         std::filesystem::path path)
      : daemon_state_(daemon_state),
        metrics_(metrics),
        reconciler_(daemon_state),
        hot_plug_(drivers::HotPlug::watch()),
        acceptor_(io_, Local(), socket.release()),
        signals_(io_, SIGTERM, SIGINT, SIGCHLD),
        listener_(daemon_state, std::move(path)),
        reloader_(os::with_signals_blocked([] { return std::make_unique<asio::thread_pool>(1); })) {
    signals_.add(SIGHUP);
    listener_.update_access();
    daemon_state_.on_reloaded([this] { listener_.update_access(); });
    daemon_state_.on_created([this](const broker::SandboxState& sandbox) { track(sandbox); });
  }

  void run() {
    accept_next();
    await_signal();
    watch_hot_plug();
    take_care();
    service_manager::report_ready();
    if (const auto period = service_manager::watchdog_period()) keep_reporting_alive(*period);
    io_.run();
    service_manager::report_stopping();
  }

 private:
  // This runs on the event loop. The loop waits for no lease, hand-over or reload, but it does wait
  // for their locks, so the watchdog notices a stuck lock.
  void keep_reporting_alive(std::chrono::microseconds period) {
    service_manager::report_alive();
    watchdog_timer_.expires_after(period);
    watchdog_timer_.async_wait([this, period](boost::system::error_code error) {
      if (!error) keep_reporting_alive(period);
    });
  }

  // This runs on the request's thread.
  void track(const broker::SandboxState& sandbox) {
    if (metrics_ != nullptr) metrics_->totals().follow(sandbox);
    asio::post(io_, [this, record = sandbox.record] { reconciler_.track(record); });
  }

  void reload() {
    const auto reloaded = daemon_state_.reload(false);
    if (!reloaded) spdlog::error("keeping the old policy: {}", full_message(reloaded.error()));
  }

  void accept_next() {
    acceptor_.async_wait(Local::acceptor::wait_read, [this](boost::system::error_code error) {
      if (error) return;
      // Each turn accepts one connection, so that a flood of them holds up nothing else.
      if (auto socket = os::accept_from(acceptor_.native_handle(), SOCK_NONBLOCK)) {
        listener_.admit(std::move(*socket));
      }
      accept_next();
    });
  }

  void await_signal() {
    signals_.async_wait([this](boost::system::error_code error, int number) {
      if (error || number == SIGTERM || number == SIGINT) {
        io_.stop();
        return;
      }
      if (number == SIGHUP) asio::post(*reloader_, [this] { reload(); });
      while (::waitpid(-1, nullptr, WNOHANG) > 0) {
      }
      take_care();
      await_signal();
    });
  }

  void watch_hot_plug() {
    auto events = hot_plug_.and_then([](const drivers::HotPlug& hot_plug) {
      return explain(os::duplicate(hot_plug.descriptor()), "dup");
    });
    if (!events) {
      spdlog::warn("{}; polling instead", events.error().message);
      return;
    }
    events_.assign(events->release());
    await_hot_plug();
  }

  void await_hot_plug() {
    events_.async_wait(Events::wait_read, [this](boost::system::error_code error) {
      if (error) return;
      hot_plug_->drain();
      reconciler_.run_pass();
      schedule_pass();  // the kernel reports some changes before sysfs shows them
      await_hot_plug();
    });
  }

  void take_care() {
    if (reconciler_.run_pass() || !events_.is_open()) schedule_pass();
    reconciler_.log_inventory();
    if (metrics_ != nullptr) metrics_->totals().update();
  }

  void schedule_pass() {
    if (std::exchange(timer_is_set_, true)) return;
    timer_.expires_after(std::chrono::milliseconds(500));
    timer_.async_wait([this](boost::system::error_code error) {
      timer_is_set_ = false;
      if (!error) take_care();
    });
  }

  DaemonState& daemon_state_;
  Metrics* metrics_;
  Reconciler reconciler_;
  Result<drivers::HotPlug> hot_plug_;
  asio::io_context io_;
  Events events_{io_};
  asio::steady_timer timer_{io_};
  bool timer_is_set_ = false;
  asio::steady_timer watchdog_timer_{io_};
  Local::acceptor acceptor_;
  asio::signal_set signals_;
  AdminListener listener_;
  std::unique_ptr<asio::thread_pool> reloader_;
};

}  // namespace

Result<> run_daemon(DaemonOptions options) {
  start_log();
  os::raise_descriptor_limit();  // each client takes some, and each sandbox one for its metrics
  os::UniqueFd socket = TRY(service_manager::passed_socket());
  const bool own_socket = !socket;
  const auto daemon_state = TRY(DaemonState::start(std::move(options)));
  const DaemonConfig& config = daemon_state->config();
  std::unique_ptr<Metrics> metrics;
  if (config.metrics) {
    metrics = TRY(
        os::with_signals_blocked([&] { return Metrics::serve(*config.metrics, *daemon_state); }));
  }
  if (own_socket) socket = TRY(claim_socket(config.socket));

  const std::string path = own_socket ? config.socket : path_of(socket.get()).native();
  Daemon daemon(*daemon_state, metrics.get(), std::move(socket), path);
  log_start(own_socket ? config.socket : "systemd's socket", *daemon_state);
  daemon.run();
  // The socket stays, so that commands fail rather than go on without this daemon's policies.
  return {};
}

}  // namespace devgate::daemon
