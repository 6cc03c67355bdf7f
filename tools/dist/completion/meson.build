install_data(
  'devgate.bash',
  'devgated.bash',
  rename: ['devgate', 'devgated'],
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
