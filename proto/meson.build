protoc = find_program('protoc')
grpc_plugin = find_program('grpc_cpp_plugin')
# Not pkg-config's lists, which name some 80 libraries that these two load themselves.
grpc = [
  cpp.find_library('grpc++'),
  cpp.find_library('gpr'),
  cpp.find_library('grpc'),
  cpp.find_library('absl_synchronization'),
  dependency('protobuf', include_type: 'system'),
]

generate_api = [
  protoc,
  '--proto_path=@SOURCE_ROOT@/proto',
  '--cpp_out=@BUILD_ROOT@/proto',
  '--grpc_out=@BUILD_ROOT@/proto',
  '--plugin=protoc-gen-grpc=' + grpc_plugin.full_path(),
  '@INPUT@',
]
subdir('devgate/v1')
subdir('kubelet')

api_headers = include_directories('.', is_system: true)
api_library = static_library(
  'api',
  api_sources,
  include_directories: api_headers,
  dependencies: grpc,
  override_options: 'unity=off',  # Each of protoc's files defines the same static names.
)
api = declare_dependency(
  sources: api_generated_headers,
  link_with: api_library,
  include_directories: api_headers,
  dependencies: grpc,
)

kubelet_api = declare_dependency(
  sources: [kubelet_api_sources[0], kubelet_api_sources[1]],
  link_with: static_library(
    'kubelet-api',
    kubelet_api_sources,
    include_directories: api_headers,
    dependencies: grpc,
    override_options: 'optimization=0',
  ),
  include_directories: api_headers,
  dependencies: grpc,
)
