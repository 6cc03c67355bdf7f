jail_library = static_library(
  'jail',
  'cgroups.cc',
  'jail.cc',
  dependencies: [ipc],
)
jail = declare_dependency(link_with: jail_library, dependencies: [ipc])
