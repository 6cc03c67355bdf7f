gate_library = static_library(
  'gate',
  'gate/argument_copy.cc',
  'gate/audit.cc',
  'gate/buffer_transfer.cc',
  'gate/dma_space.cc',
  'gate/driver_buffer.cc',
  'gate/executors.cc',
  'gate/file_locks.cc',
  'gate/file_requests.cc',
  'gate/gate.cc',
  'gate/guard_services.cc',
  'gate/interruptible.cc',
  'gate/ioctl.cc',
  'gate/open.cc',
  'gate/open_file.cc',
  'gate/pending_closes.cc',
  'gate/pin_table.cc',
  'gate/regions.cc',
  'gate/revision.cc',
  dependencies: [ipc, guards],
)
gate = declare_dependency(link_with: gate_library, dependencies: [ipc, guards])

backend_library = static_library(
  'backend',
  'backend/backends.cc',
  'backend/kernel.cc',
  'backend/model_host.cc',
  dependencies: [os, drivers],
)
backend = declare_dependency(link_with: backend_library, dependencies: [os, drivers])

executor_library = static_library(
  'executor',
  'executor/exported_memory.cc',
  'executor/fork_server.cc',
  'executor/link.cc',
  'executor/marshalled_arg.cc',
  'executor/relay_thread.cc',
  'executor/remote_executor.cc',
  'executor/serve.cc',
  dependencies: [gate],
)
executor = declare_dependency(link_with: executor_library, dependencies: [gate])

trace_library = static_library(
  'trace',
  'trace/format.cc',
  'trace/logged_driver.cc',
  'trace/null_driver.cc',
  'trace/playback.cc',
  'trace/reader.cc',
  'trace/recorder.cc',
  'trace/recording.cc',
  'trace/replayer.cc',
  dependencies: [gate, backend],
)
trace = declare_dependency(link_with: trace_library, dependencies: [gate, backend])

task_library = static_library(
  'task',
  'task/task_memory.cc',
  'task/tracer_client.cc',
  'task/trapped_call.cc',
  dependencies: [ipc],
)
task = declare_dependency(link_with: task_library, dependencies: [ipc])

adoption_library = static_library(
  'adoption',
  'adoption/adopt.cc',
  'adoption/barrier.cc',
  'adoption/direct_io.cc',
  'adoption/discards.cc',
  'adoption/fetch_userfaultfd.cc',
  'adoption/fork.cc',
  'adoption/futex_restarts.cc',
  'adoption/memory_calls.cc',
  'adoption/piece_table.cc',
  'adoption/remote_process.cc',
  'adoption/revert.cc',
  'adoption/spaces.cc',
  'adoption/stub_requests.cc',
  'adoption/stub_thread.cc',
  'adoption/swap.cc',
  'adoption/watch_page.cc',
  dependencies: [gate, task],
)
adoption = declare_dependency(link_with: adoption_library, dependencies: [gate, task])

frontend_library = static_library(
  'frontend',
  'frontend/handles/connection.cc',
  'frontend/handles/message_caller.cc',
  'frontend/ring/device_list.cc',
  'frontend/ring/frontend.cc',
  'frontend/ring/parts_caller.cc',
  'frontend/ring/server.cc',
  'frontend/seccomp/file_calls.cc',
  'frontend/seccomp/frontend.cc',
  'frontend/seccomp/listeners.cc',
  'frontend/seccomp/lock_calls.cc',
  'frontend/seccomp/placement.cc',
  'frontend/seccomp/print_denial.cc',
  'frontend/seccomp/proxy_fds.cc',
  'frontend/seccomp/sharing.cc',
  'frontend/seccomp/task_caller.cc',
  dependencies: [adoption],
)
frontend = declare_dependency(link_with: frontend_library, dependencies: [adoption])

grpc_frontend_library = static_library(
  'grpc-frontend',
  'frontend/grpc/frontend.cc',
  'frontend/grpc/gate_service.cc',
  'frontend/grpc/session.cc',
  dependencies: [frontend, grpc_server],
)
grpc_frontend = declare_dependency(
  link_with: grpc_frontend_library,
  dependencies: [frontend, grpc_server],
)

worker_library = static_library(
  'worker',
  'control.cc',
  'watchdog.cc',
  'worker.cc',
  dependencies: [grpc_frontend, executor, trace, jail],
  override_options: not_hot,
)
worker = declare_dependency(
  link_with: worker_library,
  dependencies: [grpc_frontend, executor, trace, jail],
)
