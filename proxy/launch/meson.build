launch_library = static_library(
  'launch',
  'cgroup_view.cc',
  'container.cc',
  'for_peer.cc',
  'launch.cc',
  'options.cc',
  'peer_context.cc',
  'root.cc',
  'sandbox_filter.cc',
  'start.cc',
  'user.cc',
  'write_access.cc',
  dependencies: [ipc],
  override_options: not_hot,
)
launch = declare_dependency(link_with: launch_library, dependencies: [ipc])

# For two static programs: one runs in any image, and the other must load none of the tenant's code.
entry_library = static_library(
  'entry',
  '../../policy/base/printable.cc',
  '../os/files.cc',
  '../os/listener.cc',
  '../os/privileges.cc',
  '../os/process.cc',
  '../os/socket.cc',
  '../os/waiting.cc',
  'enter.cc',
  'init.cc',
  'options.cc',
  dependencies: strict,
  override_options: plain,
)
