#include "tests/unit/drivers/rule_requests.h"

#include "tests/unit/drivers/amd/rig.h"

namespace devgate::drivers::amd::test {
namespace {

using Ask = std::string (*)(Process&);

std::map<std::string_view, Ask> requests_by_rule() {
  return {
      {"memory", [](Process& process) { return process.try_allocate(kPageSize, kGtt); }},
      {"queues",
       [](Process& process) {
         return process.ioctl(AMDKFD_IOC_CREATE_QUEUE, process.queue_args());
       }},
      {"buffers",
       [](Process& process) {
         return process.try_mmap(process.render, process.allocate(kPageSize).mmap_offset,
                                 kPageSize);
       }},
      {"doorbells",
       [](Process& process) {
         return process.try_mmap(process.kfd, mmap_offset_of(MmapType::kDoorbell, kGranted),
                                 kDoorbellBytes);
       }},
      {"flush-page",
       [](Process& process) {
         return process.try_mmap(process.kfd, mmap_offset_of(MmapType::kMmio, kGranted),
                                 kMmioBytes);
       }},
      {"priority-cap",
       [](Process& process) {
         process.create_queue(KFD_MAX_QUEUE_PRIORITY);
         return fmt::format("ok priority={}", process.sandbox.journal().queues.back().priority);
       }},
  };
}

}  // namespace
}  // namespace devgate::drivers::amd::test

std::string devgate::test::try_amd_rule(std::string_view rule, const Trial& trial) {
  using namespace drivers::amd::test;
  const auto requests = requests_by_rule();
  if (!requests.contains(rule)) return "";
  devgate::drivers::amd::test::Sandbox sandbox(trial.overrides);
  devgate::drivers::amd::test::Process process(sandbox);
  return requests.at(rule)(process);
}
