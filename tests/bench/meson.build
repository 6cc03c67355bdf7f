# The programs that tools/bench runs. Those that link none of devgate's code are never sanitized.
executable('static_calls', 'plain_calls.cc', kwargs: static_program)
foreach name : ['seccomp_floor', 'spin_floor']
  executable(name, name + '.cc', kwargs: static_program)
endforeach

foreach name : ['descriptor_calls', 'dma_costs', 'dma_pinning']
  linked = executable(name, name + '.cc', kwargs: static_program)
  executable(
    name + '_dynamic',
    objects: linked.extract_all_objects(recursive: false),
    dependencies: [strict, threads],
    override_options: plain,
  )
endforeach

executable('plain_calls', 'plain_calls.cc', dependencies: [strict, threads], override_options: plain)
executable('nvidia_calls', 'nvidia_calls.cc', dependencies: [strict, threads], override_options: plain)
executable('tenstorrent_store', 'tenstorrent_store.cc', dependencies: [strict, threads], override_options: plain)
executable(
  'fuse_peer',
  'fuse_peer.cc',
  dependencies: [strict, threads, dependency('fuse3', include_type: 'system')],
  override_options: plain,
)
if hsa.found()
  executable('amd_doorbell', 'amd_doorbell.cc', dependencies: [strict, threads, hsa], override_options: plain)
endif

executable('library_calls', 'library_calls.cc', dependencies: [strict, threads, libdevgate_dep])
executable('tenstorrent_bulk', 'tenstorrent_bulk.cc', dependencies: [strict, threads, libdevgate_dep])
executable('upmem_costs', 'upmem_costs.cc', dependencies: [guards, models, libdevgate_dep])
executable('grpc_bulk', 'grpc_bulk.cc', dependencies: [strict, threads, api, libdevgate_dep])
executable('grpc_calls', 'grpc_calls.cc', dependencies: [strict, threads, api])
executable(
  'policy_decision',
  'policy_decision.cc',
  dependencies: [policy, threads, dependency('benchmark', include_type: 'system')],
)
