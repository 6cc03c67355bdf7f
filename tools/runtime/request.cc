#include "tools/runtime/request.h"

#include <sstream>

#include "proxy/broker/source_files.h"
#include "tools/runtime/hook_args.h"
#include "tools/runtime/image_annotations.h"
#include "tools/runtime/pod.h"

namespace devgate::runtime {
namespace {

// podman splits an annotation at its commas, so spaces separate devices too.
void add_listed(std::string list, Words& devices) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  for (std::string word; words >> word;) devices.push_back(word);
}

Words wanted_devices(const Json& spec, const Settings& settings) {
  Words devices = allocated_devices(spec);
  if (is_in_pod(spec) || !devices.empty()) return devices;
  add_listed(settings.devices, devices);
  add_listed(text_of(spec, "annotations", "devgate.devices"), devices);
  for (const Json& hook : member(spec, "hooks", "createRuntime")) {
    const Words operands = hook_operands(hook);
    if (operands.size() == 2 && operands[0] == kWant) devices.push_back(operands[1]);
  }
  return devices;
}

// The value is never a path, since an annotation's author may have no right to the host's files.
Result<Source> policy_in(const std::string& annotation) {
  if (annotation.find('=') != std::string::npos) return Source{"devgate.policy", annotation};
  if (auto shipped = broker::shipped_policy(annotation)) return std::move(*shipped);
  return fail("devgate.policy: '" + annotation + "' is neither a shipped policy's name nor TOML");
}

// A misspelt devgate.policy would otherwise leave the container with more than was meant.
Result<bool> has_our_annotations(const Json& spec) {
  bool found = false;
  for (const auto& annotation : member(spec, "annotations").items()) {
    const std::string& key = annotation.key();
    if (!key.starts_with(kAnnotationPrefix)) continue;
    if (key != "devgate.devices" && key != "devgate.policy" && key != "devgate.tenant") {
      return fail("unknown annotation " + key);
    }
    found = true;
  }
  return found;
}

}  // namespace

Words hook_operands(const Json& hook) {
  const Words words = member_or(Words(), hook, "args");
  if (words.empty() || words[0] != kProgram) return {};
  const Invocation invocation = Invocation::parse({std::next(words.begin()), words.end()});
  return invocation.command == kHookCommand ? invocation.operands : Words();
}

bool asks_for_devices(const Json& spec, const Settings& settings) {
  return !wanted_devices(spec, settings).empty();
}

Result<broker::SandboxRequest> request_of(const Bundle& bundle, const std::string& container,
                                          const Settings& settings) {
  const Json& spec = bundle.spec;
  if (TRY(has_our_annotations(spec)) && !settings.trust_annotations) {
    TRY(check_image_gave_no_annotations(bundle, container));
  }
  broker::SandboxRequest request;
  request.devices = wanted_devices(spec, settings);
  request.container = container;
  if (request.devices.empty()) return fail("kubelet has allocated it no device");
  if (!allocated_devices(spec).empty()) {
    Pod pod = TRY(pod_of(spec));
    request.tenant = std::move(pod.name_space);
    request.pod = std::move(pod.container);
  } else if (!settings.tenant.empty()) {
    request.tenant = settings.tenant;
  } else {
    request.tenant = text_of(spec, "annotations", "devgate.tenant");
    request.tenant_is_annotated = !member(spec, "annotations", "devgate.tenant").is_null();
    if (request.tenant_is_annotated && request.tenant.empty())
      return fail("the annotation devgate.tenant is empty");
  }
  if (const std::string policy = text_of(spec, "annotations", "devgate.policy"); !policy.empty()) {
    request.sources.policies.push_back(TRY(policy_in(policy)));
  }
  return request;
}

}  // namespace devgate::runtime
