log_command = static_library(
  'log-command',
  'filter.cc',
  'log.cc',
  'log_file.cc',
  'logs.cc',
  'record.cc',
  'views.cc',
  dependencies: [command, dependency('simdjson', include_type: 'system'), dependency('zlib')],
)
