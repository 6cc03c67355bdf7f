// The shipped hand-over steps, on the models.
#include "drivers/discovery/discovery.h"
#include "drivers/tpu/model/model_registers.h"
#include "policy/base/cast.h"
#include "proxy/hand_over/steps.h"
#include "proxy/os/files.h"
#include "proxy/worker/backend/backends.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

struct Chip {
  const drivers::Model& model;
  Loaded loaded{shipped(), model.profile};
  drivers::Device device = drivers::describe_model(model, loaded.policy().profile, {});
  std::unique_ptr<drivers::ModelHost> host = backend::make_model_host();
  std::unique_ptr<drivers::Backend> backend;
  std::vector<std::string> progress;

  explicit Chip(std::string_view name, drivers::ModelFaults faults = {})
      : model(*drivers::find_model(name)) {
    device.faults = faults;
    backend = backend::make_backend(device, *host).value();
  }

  std::string hand_over() {
    const Result<> done = hand_over::run_steps(
        device, loaded.policy(), *backend,
        [&](const std::string& step) { progress.push_back(step); }, std::chrono::milliseconds(5));
    return done ? "ok" : done.error().message;
  }
};

TEST_CASE("Hand-over: each model passes its profile's steps unless its reset fails",
          "[hand-over]") {
  for (const drivers::Model& model : drivers::built_in_models()) {
    CAPTURE(model.name);
    CHECK(Chip(model.name).hand_over() == "ok");
    if (Chip(model.name).loaded.policy().profile.hand_over.steps.empty()) continue;
    CHECK(Chip(model.name, {.reset_fails = true}).hand_over().find("` failed: ") !=
          std::string::npos);
  }
}

TEST_CASE("Hand-over: a gasket chip is reset and each step is reported", "[hand-over]") {
  Chip chip("sim:tpu-v4");
  const auto watcher = chip.backend->open("/dev/accel0", kRead).value();
  const drivers::Pages journal = watcher->pages({0, kPageSize}, kRead).value().at(0);
  CHECK(chip.hand_over() == "ok");
  uint64_t resets = 0;
  REQUIRE(os::read_at(journal.descriptor, drivers::tpu::journal::kResetCount, bytes_of(resets))
              .has_value());
  CHECK(resets == 3);  // at the open, by request, and at the close
  CHECK(chip.progress == std::vector<std::string>{"step 1 of 2: open accel",
                                                  "step 2 of 2: GASKET_IOCTL_RESET", "closing it"});
}

TEST_CASE("Hand-over: a group that is still open fails it", "[hand-over]") {
  Chip chip("sim:tpu-v5e");
  auto survivor = chip.backend->open("/dev/vfio/0", kReadWrite).value();
  CHECK(chip.hand_over() ==
        "a descriptor or mapping of it survives (`open group` failed: Device or resource busy)");
  survivor.reset();
  CHECK(chip.hand_over() == "ok");
}

}  // namespace
}  // namespace devgate::test
