unit_tests = executable(
  'unit-tests',
  'audit_test.cc',
  'discovery_test.cc',
  'dma_space_test.cc',
  'field_check_test.cc',
  'gate_argument_test.cc',
  'gate_pointer_test.cc',
  'gate_quota_test.cc',
  'gate_region_test.cc',
  'main.cc',
  'policy_reader_test.cc',
  'profile_reader_test.cc',
  'shipped_profiles_test.cc',
  'tpu_model_test.cc',
  'windows_test.cc',
  dependencies: [proxy, json, dependency('catch2'), cpp.find_library('rapidcheck')],
)
test('unit', unit_tests, timeout: 120)
