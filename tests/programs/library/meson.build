# Unlike the workloads, these have the build's sanitizers: the library is under test.
add_languages('c', native: false)

executable('scenarios', 'scenarios.cc', dependencies: [strict, threads, libdevgate_dep])

executable(
  'plain_c',
  'plain_c.c',
  c_args: ['-Wpedantic', '-Wconversion'],
  dependencies: libdevgate_dep,
  override_options: ['c_std=c99'],
)

# Its symbols are exported, so that a module that shared any of them would bind to the host's.
executable(
  'grpc_host',
  'grpc_host.cc',
  dependencies: [strict, threads, api, libdevgate_dep],
  export_dynamic: true,
)

foreach name : ['agents', 'tenstorrent', 'tenstorrent_tiles', 'upmem']
  executable(name, name + '.cc', dependencies: [strict, threads, libdevgate_dep])
endforeach

executable(
  'tenstorrent_c',
  'tenstorrent_c.c',
  c_args: ['-Wpedantic', '-Wconversion'],
  dependencies: libdevgate_dep,
  override_options: ['c_std=c99'],
)

# tools/dev/test-packages builds it as a project of its own. Here it meets the warnings and the linters.
executable('consumer', '../../packaging/consumer/consumer.cc', dependencies: [strict, libdevgate_dep])
