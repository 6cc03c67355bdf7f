#include "proxy/broker/lease/record.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "policy/base/json_integer.h"

namespace devgate::lease {
namespace {

constexpr int kVersion = 1;
constexpr std::array<std::string_view, 3> kConditions{"clean", "dirty", "quarantined"};

std::string text_of(const nlohmann::ordered_json& fields) {
  return fields.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string encode(const AdminFlag& flag) {
  return text_of({{"version", kVersion}, {"reason", flag.reason}});
}

std::string encode(const DeviceRecord& record) {
  const nlohmann::ordered_json fields{
      {"version", kVersion},
      {"condition", kConditions.at(static_cast<size_t>(record.condition))},
      {"instance", record.instance},
      {"tenant", record.tenant},
      {"reason", record.reason},
      {"attempts", record.attempts},
      {"profile", record.profile},
      {"reaches_links", record.reaches_links},
      {"uncleared", record.uncleared},
      {"attachment", record.attachment}};
  return text_of(fields);
}

std::string encode(const SeatRecord& record) {
  return text_of({{"version", kVersion},
                  {"sandbox", record.sandbox},
                  {"seats", record.key.seats},
                  {"profile", record.key.profile},
                  {"instance", record.key.instance}});
}

Result<AdminFlag> decode_admin_flag(std::string_view text) try {
  const auto fields = nlohmann::json::parse(text);
  if (fields.at("version") != kVersion) return fail("this release reads version 1 only");
  return AdminFlag{fields.at("reason").get<std::string>()};
} catch (const nlohmann::json::exception& error) {
  return fail(error.what());
}

Result<DeviceRecord> decode_device_record(std::string_view text) try {
  const auto fields = nlohmann::json::parse(text);
  if (fields.at("version") != kVersion) return fail("this release reads version 1 only");
  const auto* condition = std::ranges::find(kConditions, fields.at("condition").get<std::string>());
  if (condition == kConditions.end()) return fail("unknown condition");
  DeviceRecord record;
  record.condition = static_cast<DeviceRecord::Condition>(condition - kConditions.begin());
  fields.at("instance").get_to(record.instance);
  fields.at("tenant").get_to(record.tenant);
  fields.at("reason").get_to(record.reason);
  record.attempts = integer_in<decltype(record.attempts)>(fields.at("attempts"));
  fields.at("profile").get_to(record.profile);
  fields.at("reaches_links").get_to(record.reaches_links);
  // A record without this key does not say which policy its tenant ran under, so assume the worst.
  record.uncleared = fields.value("uncleared", !record.tenant.empty());
  record.attachment = fields.value("attachment", "");
  return record;
} catch (const nlohmann::json::exception& error) {
  return fail(error.what());
}

Result<SeatRecord> decode_seat_record(std::string_view text) try {
  const auto fields = nlohmann::json::parse(text);
  if (fields.at("version") != kVersion) return fail("this release reads version 1 only");
  SeatRecord record;
  fields.at("sandbox").get_to(record.sandbox);
  record.key.seats = integer_in<decltype(record.key.seats)>(fields.at("seats"));
  fields.at("profile").get_to(record.key.profile);
  fields.at("instance").get_to(record.key.instance);
  return record;
} catch (const nlohmann::json::exception& error) {
  return fail(error.what());
}

}  // namespace devgate::lease
