#include "drivers/amd/model/model.h"

#include <algorithm>
#include <optional>

#include "drivers/amd/model/files.h"
#include "drivers/amd/model/handlers.h"

namespace devgate::drivers::amd {
namespace model {
namespace {

constexpr uint32_t kOlderMinorVersion = 11;  // Linux 6.1's
constexpr size_t kRenderMinors = 128;

std::optional<size_t> gpu_behind(const std::string& node) {
  for (size_t gpu = 0; gpu < kRenderMinors; ++gpu) {
    if (node == "/dev/dri/renderD" + std::to_string(kFirstRenderMinor + gpu)) return gpu;
  }
  return std::nullopt;
}

Options options_for(const ModelSettings& settings) {
  Options options;
  if (settings.faults.older_driver) options.minor_version = kOlderMinorVersion;
  for (const std::string& node : settings.nodes) {
    options.gpus = std::max(options.gpus, gpu_behind(node).value_or(0) + 1);
  }
  return options;
}

}  // namespace

Driver::Driver(Chip chip, ModelHost& host, const Options& options)
    : machine_(std::make_unique<Machine>(chip, host, options)) {}

Driver::~Driver() = default;

SysResult<std::unique_ptr<DriverFile>> Driver::open(const std::string& node, Access /*access*/) {
  const std::scoped_lock lock(machine_->mutex);
  if (node == "/dev/kfd") return open_kfd(*machine_);
  const auto gpu = gpu_behind(node);
  if (!gpu || *gpu >= machine_->options.gpus) return fail(ENOENT);
  return open_render_node(*machine_, *gpu);
}

void Driver::exit_process(uint64_t process) {
  const std::scoped_lock lock(machine_->mutex);
  const auto entry = machine_->contexts.extract(process);
  if (!entry) return;
  Context& context = *entry.mapped();
  context.exited = true;
  destroy_all_queues(context);
  context.events.destroy_all();
  free_all_memory(context);
}

Journal Driver::journal() const {
  const std::scoped_lock lock(machine_->mutex);
  Journal journal = machine_->journal;
  const uint64_t kept = std::min<uint64_t>(journal.store_count, kJournalDepth);
  for (uint64_t at = journal.store_count - kept; at < journal.store_count; ++at) {
    journal.stores.push_back(machine_->latest_stores.at(at % kJournalDepth));
  }
  journal.contexts = machine_->contexts.size();
  for (const auto& [process, context] : machine_->contexts) {
    journal.waiters += context->events.waiters();
    for (const auto& [id, queue] : context->queues) journal.queues.push_back(queue.snapshot());
  }
  return journal;
}

}  // namespace model

std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelSettings& settings) {
  return std::make_unique<model::Driver>(chip, host, model::options_for(settings));
}

}  // namespace devgate::drivers::amd
