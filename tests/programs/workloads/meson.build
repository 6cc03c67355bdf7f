# Static, to show that nothing in the program helps. Not sanitized: they are not under test, and
# a sanitizer needs a dynamic program.
foreach name : [
  'adoption', 'confinement', 'console_client', 'edu_client', 'lifecycle', 'nvme_prime', 'raw_calls',
  'scribbler', 'steady', 'vfio_rules',
]
  executable(name, name + '.cc', kwargs: static_program)
endforeach

executable(
  'hostile',
  '../hostile/adoption.cc',
  '../hostile/floods.cc',
  '../hostile/main.cc',
  '../hostile/memory.cc',
  '../hostile/races.cc',
  '../hostile/side_doors.cc',
  '../hostile/thefts.cc',
  kwargs: static_program,
)

executable('without_call', 'without_call.cc', dependencies: [strict, seccomp], override_options: plain)

foreach name : ['attach', 'hostile_tracer']
  executable(name, name + '.cc', dependencies: [launch, tracer], link_args: quick_start)
endforeach

# Dynamic, so that they get the preload library.
foreach name, source : {
  'adoption_dynamic': 'adoption.cc',
  'interruptions': 'interruptions.cc',
  'lifecycle_dynamic': 'lifecycle.cc',
  'preloaded': 'preloaded.cc',
}
  executable(name, source, dependencies: [strict, threads], override_options: plain)
endforeach

# Each of these is linked both ways, since the sandbox serves the two kinds differently.
foreach name : [
  'debuggee', 'dma_advice', 'dma_backing', 'dma_direct_io', 'dma_process', 'dma_threads',
  'dma_timeouts', 'dma_transfers', 'ioctl_manners', 'locks',
]
  linked = executable(name, name + '.cc', kwargs: static_program)
  executable(
    name + '_dynamic',
    objects: linked.extract_all_objects(recursive: false),
    dependencies: [strict, threads],
    override_options: plain,
  )
endforeach

# Both sanitizers have the leak check, which traces the program as it exits.
foreach sanitizer : ['address', 'leak']
  executable(
    'debuggee_' + sanitizer,
    'debuggee.cc',
    cpp_args: '-fsanitize=' + sanitizer,
    link_args: '-fsanitize=' + sanitizer,
    dependencies: [strict, threads],
    override_options: plain,
  )
endforeach

# Debian's package has no pkg-config file. Without it, the tests of the HSA runtime are skipped.
hsa = cpp.find_library('hsa-runtime64', has_headers: 'hsa/hsa.h', required: false)
if hsa.found()
  executable('hsa_program', 'hsa_program.cc', dependencies: [strict, threads, hsa], override_options: plain)
endif

libdrm = dependency('libdrm', include_type: 'system', required: false)
if libdrm.found()
  executable('drm_client', 'drm_client.cc', dependencies: [strict, libdrm], override_options: plain)
endif

# Built here, so that it is staged for the VM with the workloads.
executable(
  'vfio_differential',
  '../differential/call.cc',
  '../differential/generator.cc',
  '../differential/main.cc',
  '../differential/older_kernel.cc',
  '../differential/side.cc',
  dependencies: [backend, models],
)

# The real worker. It has a kMakeModel of its own, so it does not load libdevgate-sim.so.
executable(
  'replay_worker',
  '../../../proxy/worker/main.cc',
  'replay_driver.cc',
  'replay_script.cc',
  link_args: quick_start,
  dependencies: worker,
)
