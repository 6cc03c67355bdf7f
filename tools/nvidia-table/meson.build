table_data = get_option('datadir') / 'devgate/nvidia-table'

configure_file(
  input: 'devgate-nvidia-table',
  output: 'devgate-nvidia-table',
  configuration: {'DATA': get_option('prefix') / table_data},
  install_dir: get_option('bindir'),
  install_mode: 'rwxr-xr-x',
)
install_data('../../drivers/nvidia/roles.toml', install_dir: table_data)
install_data(
  'nvidia_table/__init__.py',
  'nvidia_table/checkout.py',
  'nvidia_table/layout.py',
  'nvidia_table/roles.py',
  'nvidia_table/structs.py',
  'nvidia_table/table.py',
  install_dir: table_data / 'nvidia_table',
)
