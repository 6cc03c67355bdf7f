configure_file(
  input: 'release.h.in',
  output: 'release.h',
  configuration: {
    'version': meson.project_version(),
    'sysconfdir': get_option('prefix') / get_option('sysconfdir'),
  },
)

subdir('os')
subdir('ipc')
subdir('jail')
subdir('compiler')
subdir('launch')
subdir('broker')
subdir('supervisor')
subdir('tracer')
subdir('worker')
subdir('hand_over')
