hand_over_library = static_library(
  'hand-over',
  'steps.cc',
  'supervise.cc',
  'survivors.cc',
  dependencies: [lease, jail, backend, guards],
  override_options: not_hot,
)
hand_over = declare_dependency(
  link_with: hand_over_library,
  dependencies: [lease, jail, backend, guards],
)
