# Apart from gRPC, for the unit tests.
kubelet_offers = static_library('kubelet-offers', 'offers.cc', 'preference.cc', dependencies: proxy)

install_data(
  'deploy/containerd.toml',
  'deploy/daemonset.yaml',
  'deploy/example-pod.yaml',
  'deploy/plugin-root',
  'deploy/runtimeclass.yaml',
  install_dir: get_option('datadir') / 'devgate/kubernetes',
)
