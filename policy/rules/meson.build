policy_library = static_library(
  'rules',
  'canonical_policy.cc',
  'catalog.cc',
  'environment.cc',
  'field_check.cc',
  'marshal.cc',
  'narrowing.cc',
  'policy.cc',
  'read_field_check.cc',
  'read_lease.cc',
  'read_policy.cc',
  'read_windows.cc',
  'reload.cc',
  'windows.cc',
  dependencies: [profile, sha256],
)
policy = declare_dependency(link_with: policy_library, dependencies: [profile])
