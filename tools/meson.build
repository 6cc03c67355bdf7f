command_line = declare_dependency(
  compile_args: '-DDEVGATE_VERSION="@0@"'.format(meson.project_version()),
  dependencies: dependency('CLI11', include_type: 'system'),
)

subdir('common')
subdir('kubelet')
subdir('runtime')
subdir('nvidia-table')
subdir('dist')

# These two have no meson.build, since their build directories would take the programs' names.
simdjson = dependency('simdjson', include_type: 'system')

log_command_library = static_library(
  'log-command',
  'devgate/log/filter.cc',
  'devgate/log/log.cc',
  'devgate/log/log_file.cc',
  'devgate/log/logs.cc',
  'devgate/log/record.cc',
  'devgate/log/views.cc',
  dependencies: [common, simdjson, dependency('zlib')],
)
log_command = declare_dependency(link_with: log_command_library, dependencies: [common])

policy_commands_library = static_library(
  'policy-commands',
  'devgate/policy/call.cc',
  'devgate/policy/check.cc',
  'devgate/policy/check_report.cc',
  'devgate/policy/comparison.cc',
  'devgate/policy/diff.cc',
  'devgate/policy/explain.cc',
  'devgate/policy/explanation.cc',
  'devgate/policy/find_sandbox.cc',
  'devgate/policy/learn.cc',
  'devgate/policy/learner.cc',
  'devgate/policy/load.cc',
  'devgate/policy/needs.cc',
  'devgate/policy/record.cc',
  'devgate/policy/replay.cc',
  'devgate/policy/shadow.cc',
  'devgate/policy/show.cc',
  'devgate/policy/trace_copy.cc',
  'devgate/policy/traces.cc',
  dependencies: [log_command, guard_reviews, trace],
  override_options: not_hot,
)
policy_commands = declare_dependency(
  link_with: policy_commands_library,
  dependencies: [log_command, guard_reviews, trace],
)

cli_library = static_library(
  'cli',
  'devgate/as_json.cc',
  'devgate/cdi.cc',
  'devgate/doctor.cc',
  'devgate/doctor_devices.cc',
  'devgate/doctor_drivers.cc',
  'devgate/doctor_files.cc',
  'devgate/doctor_kernel.cc',
  'devgate/doctor_lsm.cc',
  'devgate/doctor_programs.cc',
  'devgate/exit_summary.cc',
  'devgate/identity.cc',
  'devgate/launch_options.cc',
  'devgate/lend.cc',
  'devgate/maintain.cc',
  'devgate/operate.cc',
  'devgate/run.cc',
  'devgate/selftest/command.cc',
  dependencies: [policy_commands],
  override_options: not_hot,
)
cli = declare_dependency(link_with: cli_library, dependencies: [policy_commands])

# It holds a copy of libdevgate, whose package is optional.
selftest_library = static_library(
  'selftest',
  'devgate/selftest/hand_over.cc',
  'devgate/selftest/lease.cc',
  'devgate/selftest/refusals.cc',
  'devgate/selftest/report.cc',
  'devgate/selftest/runner.cc',
  'devgate/selftest/selftest.cc',
  dependencies: [policy_commands, self_tests, client],
  override_options: not_hot,
)
selftest = declare_dependency(
  link_with: selftest_library,
  dependencies: [policy_commands, self_tests, client],
)

daemon_dependencies = [
  admin_messages,
  common,
  grpc_server,
  dependency('boost', version: '>=1.81', include_type: 'system'),
  dependency('libsystemd', include_type: 'system'),
  dependency('prometheus-cpp-pull', include_type: 'system'),
  dependency('spdlog', include_type: 'system'),
]

daemon_library = static_library(
  'daemon',
  'devgated/admin_listener.cc',
  'devgated/admin_service.cc',
  'devgated/config.cc',
  'devgated/daemon.cc',
  'devgated/daemon_state.cc',
  'devgated/log.cc',
  'devgated/metrics.cc',
  'devgated/read_tenants.cc',
  'devgated/reconciler.cc',
  'devgated/service_manager.cc',
  'devgated/totals.cc',
  dependencies: [daemon_dependencies],
  override_options: not_hot,
)
daemon = declare_dependency(link_with: daemon_library, dependencies: [daemon_dependencies])

# Every program is linked here, since they look for each other in one directory.
foreach name, program : {
  'devgate': ['devgate/main.cc', cli],
  'devgate-kubelet-plugin': ['kubelet/main.cc', kubelet],
  'devgate-runtime': ['runtime/main.cc', runtime],
  'devgated': ['devgated/main.cc', daemon],
}
  executable(
    name,
    program[0],
    dependencies: program[1],
    link_args: quick_start,
    override_options: not_hot,
    install: true,
  )
endforeach

helper = {'install': true, 'install_dir': 'libexec/devgate'}
foreach name, program : {
  'devgate-compile': ['../proxy/compiler/main.cc', compiler],
  'devgate-escort': ['../proxy/supervisor/main.cc', supervisor],
  'devgate-handover': ['../proxy/hand_over/main.cc', hand_over],
  'devgate-launch': ['../proxy/launch/main.cc', launch],
  'devgate-selftest': ['devgate/selftest/main.cc', selftest],
  'devgate-tracer': ['../proxy/tracer/main.cc', tracer],
  'devgate-worker': ['../proxy/worker/main.cc', worker],
}
  executable(name, program[0], dependencies: program[1], link_args: quick_start, kwargs: helper)
endforeach

foreach name : ['enter', 'init']
  executable(
    'devgate-' + name,
    '../proxy/launch/@0@_main.cc'.format(name),
    link_with: entry_library,
    kwargs: static_program + helper,
  )
endforeach

shared_module(
  'devgate-admin',
  'common/admin_client.cc',
  dependencies: admin_messages,
  override_options: not_hot,
  kwargs: helper,
)
shared_module('devgate-sim', dependencies: models, kwargs: helper)

executable('tpu-demo', '../tests/programs/workloads/tpu_demo.cc', kwargs: static_program)
