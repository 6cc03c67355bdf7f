subdir('completion')
subdir('man')
subdir('systemd')

install_data(
  'kubernetes/containerd.toml',
  'kubernetes/daemonset.yaml',
  'kubernetes/example-pod.yaml',
  'kubernetes/plugin-root',
  'kubernetes/runtimeclass.yaml',
  install_dir: get_option('datadir') / 'devgate/kubernetes',
)

install_data(
  'selinux/devgate.fc',
  'selinux/devgate.te',
  install_dir: get_option('datadir') / 'devgate/selinux',
)
