events_library = static_library(
  'events',
  'events/event_log.cc',
  dependencies: [os, json],
  override_options: not_hot,
)
events = declare_dependency(link_with: events_library, dependencies: [os, json])

lease_library = static_library(
  'lease',
  'lease/admin_flags.cc',
  'lease/blocker.cc',
  'lease/device_state.cc',
  'lease/device_status.cc',
  'lease/inventory.cc',
  'lease/leases.cc',
  'lease/ledger.cc',
  'lease/maintenance.cc',
  'lease/reconcile.cc',
  'lease/record.cc',
  'lease/start_hand_over.cc',
  dependencies: [events, ipc],
  override_options: not_hot,
)
lease = declare_dependency(link_with: lease_library, dependencies: [events, ipc])

broker_library = static_library(
  'broker',
  'broker.cc',
  'broker_maintenance.cc',
  'broker_tenants.cc',
  'catalog_cache.cc',
  'claim.cc',
  'collect_view.cc',
  'ending.cc',
  'host_files.cc',
  'kernel_features.cc',
  'lease_events.cc',
  'resource_limits.cc',
  'profile_dir.cc',
  'recover_record.cc',
  'reload.cc',
  'source_files.cc',
  'start.cc',
  'tenants.cc',
  'view.cc',
  'worker_control.cc',
  dependencies: [lease, compiler_client, launch],
  override_options: not_hot,
)
broker = declare_dependency(
  link_with: broker_library,
  dependencies: [lease, compiler_client, launch],
)
