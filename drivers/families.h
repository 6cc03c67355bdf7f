// The one list of what is built in.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "drivers/backend.h"
#include "drivers/guard.h"
#include "drivers/model_host.h"
#include "drivers/model_settings.h"
#include "drivers/model_sysfs.h"
#include "drivers/routine.h"
#include "policy/catalog.h"

namespace devgate {

struct Model {
  std::string_view name;
  std::string_view profile;
  std::string_view pci_id;  // empty unless it is on a PCI bus
  uint32_t major_number = 0;
  uint32_t misc_minor_number = 0;  // of a node that all its devices share
  ModelSysfs (*sysfs)(const std::string& pci_address) = nullptr;
  std::unique_ptr<Backend> (*make)(ModelHost&, const ModelSettings&) = nullptr;
  uint32_t first_number = 0;  // of its nodes
  bool serves_all = false;    // one instance stands for all of a sandbox's devices of this model
  // What its driver would say in /sys of a host with so many of these, if it says so in one place.
  Attributes (*topology)(uint32_t devices, const ModelFaults&) = nullptr;
};

class Sysfs;

std::span<const Model> built_in_models();
const Model* find_model(std::string_view name);

// The guard that the policy's profile names. Null if it names none.
Result<std::unique_ptr<Guard>> make_guard(const Policy& policy);

// Whether adding this rule can only make the profile's guard refuse more.
bool only_restricts(const Profile& profile, const GuardRule& rule);

// Fills in `properties` and `agent`, where the family knows more of a device than its profile does.
// `host` is null for a model. The errors of these two are reasons why it cannot be granted.
Result<> survey(const Profile& profile, const Sysfs* host, Device& device);
// Whether `survey` fills in `nodes` too, since the driver lists them in no sysfs class.
bool survey_finds_nodes(const Profile& profile);
Result<> check_fit(const Policy& policy, const Device& device);

// Makes `agent` and `sysfs` describe a sandbox's share. `granted` are its devices of this policy.
Result<> show_shares(const Policy& policy, const Sysfs& host, std::span<Device* const> granted);

// A hand-over step that takes more than a list of ioctls. The error is a reason for quarantine.
Result<> run_routine(const std::string& name, const RoutineTarget& target);

// The shipped policies that an operator can choose by name, in place of a file.
std::vector<Source> named_policies();

// The shipped profiles and their default policies.
Sources built_in_sources();

}  // namespace devgate
