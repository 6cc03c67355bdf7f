install_man(
  'devgate.1',
  'devgate-kubelet-plugin.8',
  'devgate-nvidia-table.1',
  'devgate-runtime.8',
  'devgated.8',
  'devgated.toml.5',
)
