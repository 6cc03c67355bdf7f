catch2 = dependency('catch2')
unit_dependencies = [cli, guard_reviews, hand_over, kubelet, runtime, tracer, worker, catch2]
# The tests' own code is slow to optimise, and the time goes to the code under test.
unoptimised = ['optimization=0']

emulator_rig = static_library(
  'emulator-rig',
  'client/preload/emulator_rows.cc',
  emulator_sources,
  dependencies: [strict, fuzzable, catch2],
  override_options: 'unity=off',
)

# Each group is one unity translation unit.
unit_groups = []
foreach name, sources : {
  'client': [
    'client/preload/emulator_test.cc',
    'client/ring/ring_client_test.cc',
  ],
  'drivers': [
    'drivers/amd/rule_requests.cc',
    'drivers/discovery_test.cc',
    'drivers/nvidia/rule_requests.cc',
    'drivers/review_guard_test.cc',
    'drivers/rule_coverage_test.cc',
    'drivers/shipped_profiles_test.cc',
    'drivers/tenstorrent/rule_requests.cc',
    'drivers/uncleared_test.cc',
    'drivers/upmem/rule_requests.cc',
    'drivers/view_test.cc',
  ],
  'amd': [
    'drivers/amd/abi_test.cc',
    'drivers/amd/guard_queue_test.cc',
    'drivers/amd/guard_test.cc',
    'drivers/amd/model_event_test.cc',
    'drivers/amd/model_queue_test.cc',
    'drivers/amd/model_test.cc',
    'drivers/amd/share_test.cc',
    'drivers/amd/topology_test.cc',
  ],
  'nvidia': [
    'drivers/nvidia/discovery_test.cc',
    'drivers/nvidia/guard_test.cc',
    'drivers/nvidia/model_test.cc',
    'drivers/nvidia/request_test.cc',
  ],
  'tenstorrent': [
    'drivers/tenstorrent/gate_test.cc',
    'drivers/tenstorrent/guard_test.cc',
    'drivers/tenstorrent/model_chip_test.cc',
    'drivers/tenstorrent/model_test.cc',
    'drivers/tenstorrent/model_transfer_test.cc',
  ],
  'tpu': [
    'drivers/tpu/model_test.cc',
  ],
  'upmem': [
    'drivers/upmem/guard_test.cc',
    'drivers/upmem/model_test.cc',
  ],
  'vfio': [
    'drivers/vfio/model_test.cc',
  ],
  'policy': [
    'policy/base/spelling_test.cc',
    'policy/profile/profile_reader_test.cc',
    'policy/review/amend_test.cc',
    'policy/review/widenings_test.cc',
    'policy/rules/field_check_test.cc',
    'policy/rules/narrowing_test.cc',
    'policy/rules/policy_reader_test.cc',
    'policy/rules/windows_test.cc',
  ],
  'proxy': [
    'proxy/broker/device_state_test.cc',
    'proxy/broker/lease_test.cc',
    'proxy/broker/seats_test.cc',
    'proxy/hand_over/hand_over_test.cc',
    'proxy/jail/jail_test.cc',
  ],
  'worker': [
    'proxy/worker/executor/exported_memory_test.cc',
    'proxy/worker/gate/argument_test.cc',
    'proxy/worker/gate/audit_test.cc',
    'proxy/worker/gate/dma_space_test.cc',
    'proxy/worker/gate/pointer_test.cc',
    'proxy/worker/gate/quota_test.cc',
    'proxy/worker/gate/region_test.cc',
    'proxy/worker/gate/revision_test.cc',
    'proxy/worker/gate/type_test.cc',
    'proxy/worker/worker_test.cc',
  ],
  'tools': [
    'tools/devgate/doctor_test.cc',
    'tools/kubelet/kubelet_test.cc',
    'tools/runtime/runtime_test.cc',
  ],
}
  unit_groups += static_library(
    name + '-tests',
    sources,
    dependencies: unit_dependencies,
    override_options: unoptimised,
  )
endforeach

unit_tests = executable(
  'unit-tests',
  'main.cc',
  link_whole: unit_groups,
  link_with: emulator_rig,
  link_args: quick_start,
  dependencies: [unit_dependencies, models, cpp.find_library('rapidcheck')],
  override_options: unoptimised,
)
test('unit', unit_tests, timeout: 120)
