command = declare_dependency(
  link_with: static_library('command', 'command.cc', 'progress_bar.cc', dependencies: proxy),
  dependencies: [proxy, json],
)
