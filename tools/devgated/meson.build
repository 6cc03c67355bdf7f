daemon_dependencies = [
  admin_messages,
  common,
  grpc_server,
  dependency('boost', version: '>=1.81', include_type: 'system'),
  dependency('libsystemd', include_type: 'system'),
  dependency('prometheus-cpp-pull', include_type: 'system'),
  dependency('spdlog', include_type: 'system'),
]

daemon_library = static_library(
  'daemon',
  'admin_listener.cc',
  'admin_service.cc',
  'config.cc',
  'daemon.cc',
  'daemon_state.cc',
  'log.cc',
  'metrics.cc',
  'read_tenants.cc',
  'reconciler.cc',
  'service_manager.cc',
  'totals.cc',
  dependencies: [daemon_dependencies],
  cpp_args: cpp.get_supported_arguments('-Wno-tsan'),  # TSan cannot follow Asio's fences.
  override_options: not_hot,
)
daemon = declare_dependency(link_with: daemon_library, dependencies: [daemon_dependencies])
