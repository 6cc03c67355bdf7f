// The shipped hand-over steps, on the models.
#include "drivers/discovery.h"
#include "drivers/tpu/model/model_registers.h"
#include "proxy/backend/backends.h"
#include "proxy/hand_over/steps.h"
#include "proxy/os/cast.h"
#include "proxy/os/files.h"
#include "tests/unit/policies.h"

namespace devgate::test {
namespace {

struct Chip {
  const Model& model;
  Loaded loaded{shipped(), model.profile};
  Device device = describe_model(model, loaded.policy().profile, {});
  std::unique_ptr<ModelHost> host = make_model_host();
  std::unique_ptr<Backend> backend;
  std::vector<std::string> progress;

  explicit Chip(std::string_view name, ModelFaults faults = {}) : model(*find_model(name)) {
    device.faults = faults;
    backend = make_backend(device, *host).value();
  }

  std::string hand_over() {
    const Result<> done = run_steps(
        device, loaded.policy(), *backend,
        [&](const std::string& step) { progress.push_back(step); }, std::chrono::milliseconds(5));
    return done ? "ok" : done.error().message;
  }
};

TEST_CASE("Hand-over: each model passes its profile's steps unless its reset fails",
          "[hand-over]") {
  for (const Model& model : built_in_models()) {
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
  const Pages journal = watcher->pages({0, kPageSize}, kRead).value().at(0);
  CHECK(chip.hand_over() == "ok");
  uint64_t resets = 0;
  REQUIRE(read_at(journal.descriptor, tpu::journal::kResetCount, bytes_of(resets)).has_value());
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
