#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

using nlohmann::json;

std::string text_of(const Rig& rig) {
  std::string text(static_cast<size_t>(os::status_of(rig.log.get()).value().st_size), '\0');
  REQUIRE(os::read_at(rig.log.get(), 0, writable_text_bytes(text)).value() == text.size());
  return text;
}

std::vector<json> records_of(const Rig& rig) {
  std::vector<json> records;
  std::istringstream lines(text_of(rig));
  for (std::string line; std::getline(lines, line);) records.push_back(json::parse(line));
  return records;
}

// The newest record, without its time.
std::string last_of(const Rig& rig) {
  json record = records_of(rig).back();
  std::string time = record.at("time");
  std::ranges::replace_if(time, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
  CHECK(time == "0000-00-00T00:00:00.000000Z");
  record.erase("time");
  return record.dump();
}

uint64_t total(const Rig& rig, const std::string& verdict) {
  uint64_t sum = 0;
  for (const json& record : records_of(rig)) {
    if (record.at("verdict") == verdict) sum += record.at("count").get<uint64_t>();
  }
  return sum;
}

TEST_CASE("Audit: a denial is written at once with its rule and value", "[audit]") {
  VfioRig rig;
  CHECK_FALSE(rig.ioctl(rig.container, VFIO_SET_IOMMU, 8).has_value());
  CHECK(last_of(rig) ==
        R"({"count":1,"detail":"value=0x8","device":"0000:00:04.0","errno":22,"error":"EINVAL",)"
        R"("reason":"Only TYPE1 and TYPE1v2 confine DMA on this architecture.",)"
        R"("request":"VFIO_SET_IOMMU","rule":"iommu-type","sandbox":"box","verdict":"deny",)"
        R"("version":1})");
}

TEST_CASE("Audit: an allowed request is written with the driver's errno", "[audit]") {
  VfioRig rig;
  CHECK(last_of(rig) ==
        R"({"count":1,"device":"0000:00:04.0","errno":0,"request":"VFIO_GROUP_SET_CONTAINER",)"
        R"("rule":"group","sandbox":"box","verdict":"allow","version":1})");
  rig.driver.fail_next(EBUSY);
  CHECK_FALSE(rig.ioctl(rig.container, VFIO_SET_IOMMU, 1).has_value());
  CHECK(last_of(rig) ==
        R"({"count":1,"device":"0000:00:04.0","errno":16,"error":"EBUSY",)"
        R"("request":"VFIO_SET_IOMMU","rule":"container","sandbox":"box","verdict":"allow",)"
        R"("version":1})");
}

TEST_CASE("Audit: repeats from many threads fold into counts that add up", "[audit]") {
  Rig rig(toy_sources({}), "toy");
  const auto repeat = [&] {
    for (int i = 0; i < 100; ++i) {
      rig.audit.denied({"toy", "open"}, {rules::kOwner, "pid=1"});
      rig.audit.allowed({"toy", "open"}, rules::kGranted, nullptr);
    }
  };
  {
    const std::jthread one(repeat);
    const std::jthread other(repeat);
  }
  CHECK(records_of(rig).size() == 2);
  rig.audit.flush();
  rig.audit.flush();
  CHECK(records_of(rig).size() == 4);
  CHECK(total(rig, "deny") == 200);
  CHECK(total(rig, "allow") == 200);
  CHECK(rig.counters.denials == 200);
  CHECK(rig.counters.calls == 400);
  CHECK(rig.counters.unrecorded == 0);
}

TEST_CASE("Audit: a flood of different values is bounded and hides no other rule", "[audit]") {
  Rig rig(toy_sources({}), "toy");
  for (int i = 0; i < 5000; ++i) {
    rig.audit.denied({"toy", "ioctl"}, {rules::kUnknownIoctl, std::to_string(i)});
  }
  rig.audit.denied({"toy", "open"}, {rules::kOwner, "pid=1"});
  rig.audit.flush();
  const std::vector<json> records = records_of(rig);
  REQUIRE(records.size() == 515);
  CHECK(records[511].at("detail").get<std::string>() == "511");
  CHECK(records[512].at("detail").get<std::string>() == "(various)");
  CHECK(records[513].at("rule").get<std::string>() == "gate.owner");
  CHECK(total(rig, "deny") == 5001);
}

TEST_CASE("Audit: a long log stops telling values apart", "[audit]") {
  Rig rig(toy_sources({}), "toy");
  for (int i = 0; i < 300; ++i) {
    rig.audit.denied({"toy", "ioctl"},
                     {rules::kUnknownIoctl, std::string(65536, 'x') + std::to_string(i)});
  }
  CHECK(os::status_of(rig.log.get()).value().st_size < (17 << 20));
  CHECK(text_of(rig).find("(various)") != std::string::npos);
}

TEST_CASE("Audit: a sandbox's text stays one line of printable ASCII", "[audit]") {
  Rig rig(toy_sources({}), "toy");
  CHECK_FALSE(rig.try_open("\"}\n{\x1b[2J\x7f\xff\xe2\x80\xa8").has_value());
  CHECK(std::ranges::count_if(text_of(rig), [](char c) { return c < ' ' || c > '~'; }) == 1);
  CHECK(records_of(rig).at(0).at("detail").get<std::string>() ==
        "path=\"}\n{\x1b[2J\x7f\xef\xbf\xbd\xe2\x80\xa8");
  CHECK(detail_of(rig.try_open(std::string(5000, 'x'))).size() == 261);
}

TEST_CASE("Audit: records that cannot be written are counted", "[audit]") {
  ipc::Counters counters;
  {
    gate::AuditLog audit(os::open_file("/dev/full", O_WRONLY).value(), "box", counters);
    for (int i = 0; i < 3; ++i) audit.denied({"toy", "open"}, {rules::kOwner, "pid=1"});
    CHECK(counters.unrecorded == 1);
  }
  CHECK(counters.denials == 3);
  CHECK(counters.unrecorded == 3);
}

TEST_CASE("Audit: denials by more rules than have room are counted together", "[audit]") {
  ipc::Counters counters;
  std::vector<std::string> ids(counters.by_rule.size() + 2);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = std::to_string(i) + std::string(i * 2, 'x');
  gate::AuditLog audit(os::open_file("/dev/null", O_WRONLY).value(), "box", counters);
  for (int round = 0; round < 3; ++round) {
    for (const std::string& id : ids) audit.denied({"toy", "open"}, {{id, "Because."}, ""});
  }
  for (const ipc::RuleCount& entry : counters.by_rule) CHECK(entry.denials == 3);
  CHECK(std::string(counters.by_rule[1].rule.data()) == "1xx");
  CHECK(counters.by_other_rules == 6);
}

}  // namespace
}  // namespace devgate::test
