kubelet_library = static_library(
  'kubelet',
  'daemon_view.cc',
  'endpoint.cc',
  'offers.cc',
  'preference.cc',
  dependencies: [admin_messages, common, kubelet_api],
  override_options: not_hot,
)
kubelet = declare_dependency(
  link_with: kubelet_library,
  dependencies: [admin_messages, common, kubelet_api],
)
