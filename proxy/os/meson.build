os_library = static_library(
  'os',
  'acl.cc',
  'address_map.cc',
  'files.cc',
  'filter.cc',
  'listener.cc',
  'locks.cc',
  'mapping.cc',
  'mounts.cc',
  'privileges.cc',
  'process.cc',
  'socket.cc',
  'task.cc',
  'timestamp.cc',
  'userfaultfd.cc',
  'waiting.cc',
  '../../proto/stub.cc',
  dependencies: [base, seccomp, threads, dependency('dl')],
)
os = declare_dependency(
  link_with: os_library,
  dependencies: [base, seccomp, threads, dependency('dl')],
)
