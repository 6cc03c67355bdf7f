client_headers = include_directories('include')
client_arguments = ['-DDEVGATE_VERSION="@0@"'.format(meson.project_version())]

libdevgate = shared_library(
  'devgate',
  'library/connection.cc',
  'library/device.cc',
  'library/event.cc',
  'library/failure.cc',
  'library/grpc_loader.cc',
  'library/memory.cc',
  'library/platform.cc',
  'library/queue.cc',
  'library/ring_transport.cc',
  'library/side_channel.cc',
  'library/status.cc',
  'library/stream.cc',
  'library/tenstorrent/card.cc',
  'library/tenstorrent/checked_window.cc',
  'library/tenstorrent/chip.cc',
  'library/tenstorrent/copy.cc',
  'library/tenstorrent/direct_window.cc',
  'library/tenstorrent/initiator.cc',
  'library/tenstorrent/tiles.cc',
  'library/timer.cc',
  'library/transfer.cc',
  'library/upmem/bring_up.cc',
  'library/upmem/memories.cc',
  'library/upmem/rank.cc',
  'library/upmem/set.cc',
  cpp_args: client_arguments,
  include_directories: client_headers,
  dependencies: [strict, threads, dependency('dl')],
  gnu_symbol_visibility: 'inlineshidden',
  # A stream that its own callback destroyed may still be running when the host calls dlclose.
  link_args: [
    '-Wl,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'library/exports.map',
  ],
  link_depends: 'library/exports.map',
  version: '1.0.0',
  install: true,
)

# The library loads this only for a program that asks for gRPC.
grpc_core = cpp.find_library(
  'grpc',
  has_headers: 'grpc/grpc.h',
  required: with_programs ? true : get_option('grpc_module'),
)
if grpc_core.found()
  libdevgate_grpc = shared_module(
    'devgate-grpc',
    'grpc/call.cc',
    'grpc/transport.cc',
    'library/failure.cc',
    cpp_args: client_arguments,
    include_directories: client_headers,
    dependencies: [strict, threads, grpc_core, cpp.find_library('gpr')],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'grpc/exports.map',
    link_depends: 'grpc/exports.map',
    install: true,
    install_dir: get_option('libdir') / 'devgate',
  )
endif

install_headers(
  'include/devgate/client.h',
  'include/devgate/devgate.h',
  'include/devgate/tenstorrent.h',
  'include/devgate/tenstorrent_client.h',
  'include/devgate/upmem.h',
  subdir: 'devgate',
)

libdevgate_dep = declare_dependency(link_with: libdevgate, include_directories: client_headers)
meson.override_dependency('devgate', libdevgate_dep)

import('pkgconfig').generate(
  libdevgate,
  name: 'devgate',
  description: 'Devices behind a devgate sandbox',
)
