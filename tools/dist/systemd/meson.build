bindir = get_option('prefix') / get_option('bindir')
sysconfdir = get_option('prefix') / get_option('sysconfdir')
unit_dir = get_option('systemd_unit_dir')

configure_file(
  input: 'devgated.service.in',
  output: 'devgated.service',
  configuration: {'bindir': bindir, 'sysconfdir': sysconfdir},
  install_dir: unit_dir,
)
configure_file(
  input: 'devgate-launch@.service.in',
  output: 'devgate-launch@.service',
  configuration: {'helpers': get_option('prefix') / 'libexec/devgate'},
  install_dir: unit_dir,
)
install_data('devgated.socket', 'devgate-launch.socket', 'devgate-sandboxes.service', install_dir: unit_dir)
install_data('sysusers.conf', rename: 'devgate.conf', install_dir: 'lib/sysusers.d')
install_data('tmpfiles.conf', rename: 'devgate.conf', install_dir: 'lib/tmpfiles.d')
install_data('logrotate.conf', rename: 'devgate', install_dir: sysconfdir / 'logrotate.d')

# install_data would overwrite the operator's settings.
meson.add_install_script(
  'sh',
  '-c',
  '[ -e "$DESTDIR$2" ] || install -D -m 644 "$1" "$DESTDIR$2"',
  'sh',
  files('devgated.toml'),
  sysconfdir / 'devgate/devgated.toml',
)
