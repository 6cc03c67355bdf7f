kubelet_api_sources = custom_target(
  input: 'device_plugin.proto',
  output: [
    'device_plugin.pb.h', 'device_plugin.grpc.pb.h', 'device_plugin.pb.cc', 'device_plugin.grpc.pb.cc',
  ],
  command: generate_api,
)
