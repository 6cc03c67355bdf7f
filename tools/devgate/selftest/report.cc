#include "tools/devgate/selftest/report.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "policy/base/json.h"
#include "policy/base/text.h"

namespace devgate::selftest {
namespace {

const char* name_of(Verdict verdict) {
  constexpr std::array kNames{"passed", "failed", "skipped"};
  return kNames.at(static_cast<size_t>(verdict));
}

std::string kernel_release() {
  utsname names{};
  return ::uname(&names) == 0 ? std::data(names.release) : "";
}

std::string name_of(const drivers::Device& device) {
  return device.lease_name.empty() ? device.model : device.lease_name;
}

}  // namespace

Report::Report(drivers::Device device, std::string policy_digest)
    : device_(std::move(device)), policy_digest_(std::move(policy_digest)) {}

void Report::add(std::string name, const CaseResult& finding) {
  entries_.push_back({std::move(name), finding ? Verdict::kPassed : finding.error().verdict,
                      finding ? *finding : finding.error().remark});
}

size_t Report::count(Verdict verdict) const {
  return static_cast<size_t>(std::ranges::count(entries_, verdict, &Entry::verdict));
}

std::vector<std::string> Report::notes() const {
  if (device_.model.empty()) return {};
  return {"This is a software model: its result says nothing about hardware.",
          "A model's memory lasts only as long as its sandbox, so no marker could survive."};
}

std::string Report::text() const {
  std::string text = format_table(
      {{"DEVICE", "KIND", "PCI ID", "DRIVER", "VERSION", "KERNEL", "DEVGATE", "POLICY"},
       {name_of(device_), device_.profile, device_.pci_id, device_.driver, device_.driver_version,
        kernel_release(), DEVGATE_VERSION, policy_digest_}});
  std::vector<Row> rows{{"CASE", "RESULT", "REMARK"}};
  for (const Entry& entry : entries_)
    rows.push_back({entry.name, name_of(entry.verdict), entry.remark});
  text += fmt::format("\n{}\n{} passed, {} failed, {} skipped\n", format_table(rows),
                      count(Verdict::kPassed), count(Verdict::kFailed), count(Verdict::kSkipped));
  for (const std::string& note : notes()) text += note + "\n";
  return text;
}

std::string Report::json() const {
  Json cases = Json::array();
  for (const Entry& entry : entries_) {
    cases.push_back(
        {{"name", entry.name}, {"result", name_of(entry.verdict)}, {"remark", entry.remark}});
  }
  return json_document("selftest",
                       {{"release", DEVGATE_VERSION},
                        {"kernel", kernel_release()},
                        {"device", name_of(device_)},
                        {"kind", device_.profile},
                        {"model", !device_.model.empty()},
                        {"pci_id", device_.pci_id},
                        {"driver", device_.driver},
                        {"driver_version", device_.driver_version},
                        {"policy_digest", policy_digest_},
                        {"result", name_of(passed() ? Verdict::kPassed : Verdict::kFailed)},
                        {"cases", std::move(cases)},
                        {"notes", notes()}});
}

}  // namespace devgate::selftest
