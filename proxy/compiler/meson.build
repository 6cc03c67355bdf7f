# What root's programs link. Only the jailed compiler reads a tenant's text.
compiler_client_library = static_library(
  'compiler-client',
  'client.cc',
  'lease_settings.cc',
  'message.cc',
  'summary.cc',
  dependencies: [jail, review],
  override_options: not_hot,
)
compiler_client = declare_dependency(
  link_with: compiler_client_library,
  dependencies: [jail, review],
)

compiler_library = static_library(
  'compiler',
  'confine.cc',
  'serve.cc',
  dependencies: [compiler_client, guards],
  override_options: not_hot,
)
compiler = declare_dependency(link_with: compiler_library, dependencies: [compiler_client, guards])
