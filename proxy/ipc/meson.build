ipc_library = static_library(
  'ipc',
  'sandbox_dir.cc',
  'spec.cc',
  'stored_record.cc',
  dependencies: [os, drivers, json],
)
ipc = declare_dependency(link_with: ipc_library, dependencies: [os, drivers, json])

# Apart, so that only the worker and the daemon load gRPC.
grpc_server_library = static_library(
  'grpc-server',
  'grpc/server.cc',
  dependencies: [os, api, cpp.find_library('grpc++_reflection')],
  override_options: not_hot,
)
grpc_server = declare_dependency(
  link_with: grpc_server_library,
  dependencies: [os, api, cpp.find_library('grpc++_reflection')],
)
