protos = files('admin.proto', 'gate.proto')
api_sources = custom_target(
  input: protos,
  output: [
    'admin.pb.h', 'admin.grpc.pb.h', 'gate.pb.h', 'gate.grpc.pb.h',
    'admin.pb.cc', 'admin.grpc.pb.cc', 'gate.pb.cc', 'gate.grpc.pb.cc',
  ],
  command: generate_api,
)
api_generated_headers = [api_sources[0], api_sources[1], api_sources[2], api_sources[3]]
install_data(protos, install_dir: get_option('datadir') / 'devgate/proto/devgate/v1')
