# Apart from `main`, for the unit tests.
runtime_library = static_library(
  'runtime',
  'change.cc',
  'edits.cc',
  'guarded_bundle.cc',
  'hooks.cc',
  'host.cc',
  'image_annotations.cc',
  'invocation.cc',
  'lease.cc',
  'pod.cc',
  'real_runtime.cc',
  'refusals.cc',
  'request.cc',
  'seccomp_profile.cc',
  'settings.cc',
  'spec.cc',
  'start.cc',
  link_with: daemon_socket,
  dependencies: [proxy, json],
  override_options: 'optimization=1',  # nothing here is hot, and JSON is slow to optimise
)
