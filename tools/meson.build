command_line = declare_dependency(
  compile_args: '-DDEVGATE_VERSION="@0@"'.format(meson.project_version()),
  dependencies: dependency('CLI11', include_type: 'system'),
)

daemon_socket = static_library(
  'daemon-socket',
  'daemon_socket.cc',
  dependencies: proxy,
)

doctor_checks = static_library(
  'doctor-checks',
  'cli/doctor_devices.cc',
  'cli/doctor_drivers.cc',
  'cli/doctor_files.cc',
  'cli/doctor_kernel.cc',
  'cli/doctor_programs.cc',
  dependencies: proxy,
)

subdir('command')
subdir('log')
subdir('policy')

cli = executable(
  'devgate',
  'cli/admin.cc',
  'cli/closing_words.cc',
  'cli/doctor.cc',
  'cli/identity.cc',
  'cli/launch_options.cc',
  'cli/lend.cc',
  'cli/main.cc',
  'cli/maintain.cc',
  'cli/as_json.cc',
  'cli/operate.cc',
  'cli/progress.cc',
  'cli/run.cc',
  'cli/with_sandbox.cc',
  'runtime/cdi.cc',
  'selftest/command.cc',
  link_with: [daemon_socket, doctor_checks, log_command, policy_commands],
  link_args: quick_start,
  dependencies: [proxy, command_line, json],
  install: true,
)

# It holds a copy of libdevgate, whose package is optional.
executable(
  'devgate-selftest',
  'helpers/selftest.cc',
  'selftest/hand_over.cc',
  'selftest/lease.cc',
  'selftest/refusals.cc',
  'selftest/report.cc',
  'selftest/runner.cc',
  'selftest/selftest.cc',
  objects: [
    cli.extract_objects('cli/admin.cc', 'cli/progress.cc', 'cli/with_sandbox.cc'),
    libdevgate.extract_all_objects(recursive: false),
  ],
  link_with: [daemon_socket, policy_commands],
  link_args: quick_start,
  cpp_args: client_arguments,
  dependencies: [command, self_tests],
  override_options: 'optimization=0',  # it waits for the device, and JSON is slow to optimise
  install: true,
  install_dir: 'libexec/devgate',
)

subdir('nvidia-table')
subdir('runtime')
executable(
  'devgate-runtime',
  'runtime/main.cc',
  link_with: runtime_library,
  link_args: quick_start,
  dependencies: [proxy, json],
  install: true,
)

admin_messages = static_library('admin-messages', 'admin_messages.cc', dependencies: [proxy, api, json])

shared_module(
  'devgate-admin',
  'cli/admin_client.cc',
  link_with: admin_messages,
  dependencies: [proxy, api],
  install: true,
  install_dir: 'libexec/devgate',
)

shared_module('devgate-sim', dependencies: models, install: true, install_dir: 'libexec/devgate')

subdir('kubelet')
executable(
  'devgate-kubelet-plugin',
  'kubelet/daemon_view.cc',
  'kubelet/endpoint.cc',
  'kubelet/main.cc',
  link_with: [kubelet_offers, admin_messages, daemon_socket],
  link_args: quick_start,
  dependencies: [proxy, api, kubelet_api, command_line],
  override_options: 'optimization=0',  # nothing here is hot, and gRPC is slow to optimise
  install: true,
)

executable(
  'devgated',
  'daemon/admin_door.cc',
  'daemon/admin_service.cc',
  'daemon/caretaker.cc',
  'daemon/config.cc',
  'daemon/daemon.cc',
  'daemon/log.cc',
  'daemon/main.cc',
  'daemon/metrics.cc',
  'daemon/read_tenants.cc',
  'daemon/running.cc',
  'daemon/service_manager.cc',
  'daemon/totals.cc',
  link_with: [admin_messages, daemon_socket],
  link_args: quick_start,
  cpp_args: cpp.get_supported_arguments('-Wno-tsan'),  # Asio has fences, which TSan cannot follow
  dependencies: [
    grpc_door,
    command_line,
    dependency('boost', version: '>=1.81', include_type: 'system'),
    dependency('libsystemd', include_type: 'system'),
    dependency('prometheus-cpp-pull', include_type: 'system'),
    dependency('spdlog', include_type: 'system'),
  ],
  install: true,
)

foreach name, needs : {
  'compile': proxy,
  'escort': proxy,
  'handover': proxy,
  'launch': proxy,
  'tracer': proxy,
  'worker': grpc_door,
}
  executable(
    'devgate-' + name,
    'helpers' / name + '.cc',
    dependencies: needs,
    link_args: quick_start,
    install: true,
    install_dir: 'libexec/devgate',
  )
endforeach

plain = ['b_sanitize=none', 'b_pie=false']
workload = {'dependencies': [strict, threads], 'link_args': '-static', 'override_options': plain}

# Static, since one runs in any image, and the other must load none of the tenant's code.
entry_library = static_library(
  'entry',
  '../policy/inert.cc',
  '../proxy/launch/enter.cc',
  '../proxy/launch/init.cc',
  '../proxy/launch/options.cc',
  '../proxy/os/files.cc',
  '../proxy/os/listener.cc',
  '../proxy/os/privileges.cc',
  '../proxy/os/process.cc',
  '../proxy/os/socket.cc',
  '../proxy/os/waiting.cc',
  dependencies: strict,
  override_options: plain,
)
foreach name : ['enter', 'init']
  executable(
    'devgate-' + name,
    'helpers' / name + '.cc',
    link_with: entry_library,
    kwargs: workload,
    install: true,
    install_dir: 'libexec/devgate',
  )
endforeach

executable('tpu-demo', '../tests/workloads/tpu_demo.cc', kwargs: workload)

subdir('systemd')
