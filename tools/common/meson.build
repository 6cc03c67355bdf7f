common_library = static_library(
  'common',
  'admin.cc',
  'command.cc',
  'daemon_socket.cc',
  'progress.cc',
  'progress_bar.cc',
  'with_sandbox.cc',
  dependencies: [broker, command_line],
  override_options: not_hot,
)
common = declare_dependency(link_with: common_library, dependencies: [broker, command_line])

# Apart, so that a program that never asks the daemon does not load gRPC.
admin_messages_library = static_library(
  'admin-messages',
  'admin_messages.cc',
  dependencies: [broker, api],
  override_options: not_hot,
)
admin_messages = declare_dependency(link_with: admin_messages_library, dependencies: [broker, api])
