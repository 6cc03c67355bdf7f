# Without -Dfuzz=true it cannot be linked, and is listed only for the linter.
libfuzzer = []
if get_option('fuzz')
  libfuzzer = run_command(
    cpp.cmd_array(),
    '-print-file-name=libclang_rt.fuzzer_no_main-x86_64.a',
    check: true,
  ).stdout().strip()
endif

# Apart, since it defines Catch2's runner.
fuzz_main = static_library(
  'fuzz-main',
  'main.cc',
  dependencies: [worker, catch2],
  override_options: unoptimised,
  build_by_default: false,
)

executable(
  'fuzz',
  'amd.cc',
  'frontends.cc',
  'emulator.cc',
  'executor.cc',
  'files.cc',
  'nvidia.cc',
  'oci.cc',
  'tenstorrent.cc',
  'tpu.cc',
  'tracer.cc',
  'upmem.cc',
  link_whole: fuzz_main,
  link_with: emulator_rig,
  link_args: [libfuzzer, quick_start],
  dependencies: [compiler, guard_reviews, models, runtime, supervisor, tracer, worker, catch2],
  build_by_default: get_option('fuzz'),
)
