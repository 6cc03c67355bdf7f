# Static, to show that nothing in the program helps. Not sanitized: they are not under test, and
# LeakSanitizer cannot run in a process that the escort traces.
foreach name : [
  'adoption', 'confinement', 'console_client', 'edu_client', 'lifecycle', 'nvme_prime', 'vfio_rules',
]
  executable(name, name + '.cc', kwargs: workload)
endforeach

executable('without_call', 'without_call.cc', dependencies: [strict, seccomp], override_options: plain)
