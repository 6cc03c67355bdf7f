sha256 = dependency('libmd', include_type: 'system')
toml = dependency('tomlplusplus', include_type: 'system')

base_library = static_library(
  'base',
  'document.cc',
  'printable.cc',
  'spelling.cc',
  'text.cc',
  'toml.cc',
  'toml_scan.cc',
  'write_toml.cc',
  dependencies: [strict, fuzzable, fmt, sha256, toml],
)
base = declare_dependency(link_with: base_library, dependencies: [strict, fuzzable, fmt])
