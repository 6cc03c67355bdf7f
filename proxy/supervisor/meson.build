supervisor_library = static_library(
  'supervisor',
  'control_conn.cc',
  'supervise.cc',
  dependencies: [jail],
)
supervisor = declare_dependency(link_with: supervisor_library, dependencies: [jail])
