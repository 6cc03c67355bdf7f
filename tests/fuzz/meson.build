# Only clang has libFuzzer. Other builds list the sources too, for the linter.
fuzz_sources = files(
  '../unit/emulator_rows.cc',
  'amd.cc',
  'doors.cc',
  'emulator.cc',
  'escort.cc',
  'executor.cc',
  'files.cc',
  'main.cc',
  'nvidia.cc',
  'oci.cc',
  'tenstorrent.cc',
  'tpu.cc',
  'upmem.cc',
)
libfuzzer = []
if cpp.get_id() == 'clang'
  libfuzzer = run_command(
    cpp.cmd_array(),
    '-print-file-name=libclang_rt.fuzzer_no_main-x86_64.a',
    check: true,
  ).stdout().strip()
endif

executable(
  'fuzz',
  fuzz_sources,
  emulator_sources,
  link_with: runtime_library,
  link_args: [libfuzzer, quick_start],
  dependencies: [grpc_door, guard_reviews, models, json, threads, dependency('catch2')],
  build_by_default: false,
)
