// Files as people really save them.
#include "policy/base/spelling.h"

#include "policy/base/number.h"
#include "policy/base/toml_scan.h"
#include "policy/rules/canonical_policy.h"
#include "proxy/os/timestamp.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

using namespace std::string_literals;

std::string digest(const std::string& text) {
  policy::Sources sources = toy_sources({});
  sources.policies.push_back({"f", text});
  return policy::digest_of(policy::canonicalize(*load(sources)));
}

std::string repeated(std::string_view text, size_t count) {
  std::string all;
  for (; count > 0; --count) all += text;
  return all;
}

TEST_CASE("Spelling: a whole number has nothing around it, and fits", "[spelling]") {
  CHECK(whole_number<uint16_t>("ffff", 16) == 0xffff);
  for (const char* text : {"", "-1", "+1", " 1", "1 ", "1x", "65536"})
    CHECK_FALSE(whole_number<uint16_t>(text));
  CHECK(leading_number<int>("12 kB") == 12);
  CHECK_FALSE(leading_number<int>("kB"));
}

TEST_CASE("Spelling: each way to save a policy means the same", "[spelling]") {
  const std::string clean = digest(
      "version = 1\n[toy]\nquota.pinned_bytes = 536870912\nquota.mappings = 0xab\n"
      "lease.pci_ids = ['1ae0:005e']\nlease.linked_groups = [['0000:0a:00.0']]\n");
  CHECK(digest("\xEF\xBB\xBFversion\t=\t1\r\n[toy] # it's 0X\r\n\tquota.pinned_bytes = '512MiB'\r\n"
               "quota.mappings = 0XAB\r\nlease.pci_ids = ['0x1AE0:0x005E']\r\n"
               "lease.linked_groups = [['0A:00.0']]") == clean);
  CHECK(digest("version = 1\n[toy]\nquota = { pinned_bytes = '512 MiB', mappings = '0Xab' }\n"
               "lease = { pci_ids = ['1AE0:005E'], linked_groups = [['0000:0A:00.0']] }") == clean);
  CHECK(digest("version = 1") != clean);
}

TEST_CASE("Spelling: text in quotes is left alone", "[spelling]") {
  for (const std::string& text : {R"(a = "0X1 \" 0X2 [[[")"s, R"(a = '\' # 0X3)"s,
                                  "a = '''\n' 0X4''''\n"s, R"(a = """ "" 0X5 \""" 0X6""")"s}) {
    CHECK(scan_toml({"f", text + "\nb = 0X7"}).value() == text + "\nb = 0x7");
  }
}

TEST_CASE("Spelling: what is ambiguous or past a limit is named", "[spelling]") {
  const std::string table =
      "require.x = { reason = 'r', field = 'c', ioctls = ['SET', 'SET', 'SET', 'SET', 'SET', "
      "'SET', 'SET', 'SET'], ";
  for (const auto& [text, fault] : std::vector<std::pair<std::string, std::string>>{
           {"quota.pinned_bytes = '512MB'", "pinned_bytes: '512MB' is not a 64-bit number"},
           {"quota.pinned_bytes = '1.5 GiB'", "pinned_bytes: '1.5 GiB' is not a 64-bit number"},
           {"quota.pinned_bytes = 512MiB", "a size goes in quotes, as in \"512 MiB\""},
           {"quota.pinned_bytes = 512 MiB", "a size goes in quotes, as in \"512 MiB\""},
           {"lease.linked_groups = [['0a:00']]", "linked_groups: '0a:00' is not like"},
           {"lease.linked_groups = [['0a:00.0', '0000:0A:00.0']]",
            "linked_groups: '0000:0a:00.0' is named twice"},
           {"a = " + repeated("[", 100'000), "nested too deeply; the limit is 16"},
           {repeated("a.", 100'000) + "a = 1", "nested too deeply; the limit is 16"},
           {"a = [" + repeated("0,", kMaxValues), "the file holds more than 1048576 values"},
           {table + "values = [" + repeated("0,", 1 << 17) + "] }",
            "x: the tables of a profile's ioctls hold more than 1048576 rows"}}) {
    CHECK_THAT(fault_of(toy_sources({text})), Catch::StartsWith("layer1.toml:3: " + fault));
  }
  CHECK(scan_toml({"f", "\xFF\xFEv"}).error().message ==
        "f:1:1: the file is in UTF-16; save it as UTF-8");
}

TEST_CASE("Spelling: a near miss gets a suggestion", "[spelling]") {
  const auto suggestion = [](const std::string& text) {
    return policy::Catalog::load(toy_sources({text})).error().suggestion;
  };
  CHECK(suggestion("quota.pined_bytes = 1") == "did you mean 'pinned_bytes'?");
  CHECK(suggestion("allow.a = { reason = 'r', ioctls = ['ping'] }") == "did you mean 'PING'?");
  CHECK(suggestion("allow.a = { reason = 'r', ioctl = ['PING'] }") ==
        "did you mean 'ioctls' for 'ioctl', on line 3?");
  CHECK(suggestion("quota.bananas = 1").empty());
}

TEST_CASE("Spelling: times", "[spelling]") {
  const auto read = [](std::string_view text) {
    const auto time = os::parse_time(text);
    return time ? os::format_time(*time) : "none";
  };
  CHECK(read("2026-12-25T13:18:31.161041Z") == "2026-12-25T13:18:31.161041Z");
  CHECK(read("2026-12-25T13:18:31.1Z") == "2026-12-25T13:18:31.100000Z");
  CHECK(read("2026-12-25 00:18+01:30") == "2026-12-24T22:48:00.000000Z");
  for (const char* text :
       {"", "yesterday", "2026-02-30T00:00Z", "2026-12-25T25:00Z", "2026-12-25T13:18Zx"})
    CHECK(read(text) == "none");
}

}  // namespace
}  // namespace devgate::test
