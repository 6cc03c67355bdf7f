tracer_library = static_library(
  'tracer',
  'blocked_threads.cc',
  'confine.cc',
  'interrupted_call.cc',
  'lookups.cc',
  'map_files.cc',
  'redirect.cc',
  'sandbox.cc',
  'traced_threads.cc',
  'tracee.cc',
  'tracer.cc',
  dependencies: [os],
)
tracer = declare_dependency(link_with: tracer_library, dependencies: [os])
