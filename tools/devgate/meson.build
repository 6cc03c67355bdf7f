simdjson = dependency('simdjson', include_type: 'system')

log_command_library = static_library(
  'log-command',
  'log/filter.cc',
  'log/log.cc',
  'log/log_file.cc',
  'log/logs.cc',
  'log/record.cc',
  'log/views.cc',
  dependencies: [common, simdjson, dependency('zlib')],
)
log_command = declare_dependency(link_with: log_command_library, dependencies: [common])

policy_commands_library = static_library(
  'policy-commands',
  'policy/call.cc',
  'policy/check.cc',
  'policy/check_report.cc',
  'policy/comparison.cc',
  'policy/diff.cc',
  'policy/explain.cc',
  'policy/explanation.cc',
  'policy/find_sandbox.cc',
  'policy/learn.cc',
  'policy/learner.cc',
  'policy/load.cc',
  'policy/needs.cc',
  'policy/record.cc',
  'policy/replay.cc',
  'policy/shadow.cc',
  'policy/show.cc',
  'policy/trace_copy.cc',
  'policy/traces.cc',
  dependencies: [log_command, guard_reviews, trace],
  override_options: not_hot,
)
policy_commands = declare_dependency(
  link_with: policy_commands_library,
  dependencies: [log_command, guard_reviews, trace],
)

cli_library = static_library(
  'cli',
  'as_json.cc',
  'cdi.cc',
  'doctor.cc',
  'doctor_devices.cc',
  'doctor_drivers.cc',
  'doctor_files.cc',
  'doctor_kernel.cc',
  'doctor_programs.cc',
  'exit_summary.cc',
  'identity.cc',
  'launch_options.cc',
  'lend.cc',
  'maintain.cc',
  'operate.cc',
  'run.cc',
  'selftest/command.cc',
  dependencies: [policy_commands],
  override_options: not_hot,
)
cli = declare_dependency(link_with: cli_library, dependencies: [policy_commands])

# It holds a copy of libdevgate, whose package is optional.
selftest_library = static_library(
  'selftest',
  'selftest/hand_over.cc',
  'selftest/lease.cc',
  'selftest/refusals.cc',
  'selftest/report.cc',
  'selftest/runner.cc',
  'selftest/selftest.cc',
  dependencies: [policy_commands, self_tests, client],
  override_options: not_hot,
)
selftest = declare_dependency(
  link_with: selftest_library,
  dependencies: [policy_commands, self_tests, client],
)
