sha256 = dependency('libmd', include_type: 'system')

policy_library = static_library(
  'policy',
  'catalog.cc',
  'document.cc',
  'environment.cc',
  'field_check.cc',
  'inert.cc',
  'marshal.cc',
  'narrowing.cc',
  'outline.cc',
  'policy.cc',
  'read_field_check.cc',
  'read_hand_over.cc',
  'read_ioctl.cc',
  'read_lease.cc',
  'read_policy.cc',
  'read_profile.cc',
  'read_windows.cc',
  'spelling.cc',
  'struct_reader.cc',
  'text.cc',
  'toml.cc',
  'toml_scan.cc',
  'windows.cc',
  'write_toml.cc',
  dependencies: [strict, fmt, sha256, dependency('tomlplusplus', include_type: 'system')],
  # Every start compiles the policies, which under a sanitizer is most of a test's time.
  override_options: get_option('b_sanitize') == 'none' ? [] : ['optimization=1'],
)
policy = declare_dependency(link_with: policy_library, dependencies: [strict, fmt])
