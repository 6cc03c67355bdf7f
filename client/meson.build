client_headers = include_directories('include')
client_arguments = ['-DDEVGATE_VERSION="@0@"'.format(meson.project_version())]

client_library = static_library(
  'client',
  'core/connection.cc',
  'core/device.cc',
  'core/event.cc',
  'core/failure.cc',
  'core/grpc_loader.cc',
  'core/memory.cc',
  'core/platform.cc',
  'core/queue.cc',
  'core/ring_transport.cc',
  'core/side_channel.cc',
  'core/status.cc',
  'core/stream.cc',
  'core/timer.cc',
  'core/transfer.cc',
  'devices/tenstorrent/card.cc',
  'devices/tenstorrent/checked_window.cc',
  'devices/tenstorrent/chip.cc',
  'devices/tenstorrent/copy.cc',
  'devices/tenstorrent/direct_window.cc',
  'devices/tenstorrent/initiator.cc',
  'devices/tenstorrent/tiles.cc',
  'devices/upmem/bring_up.cc',
  'devices/upmem/memories.cc',
  'devices/upmem/rank.cc',
  'devices/upmem/set.cc',
  cpp_args: client_arguments,
  include_directories: client_headers,
  dependencies: [strict, threads, dependency('dl')],
  gnu_symbol_visibility: 'inlineshidden',
)
client = declare_dependency(link_with: client_library, include_directories: client_headers)

libdevgate = shared_library(
  'devgate',
  link_whole: client_library,
  include_directories: client_headers,
  # A stream that its own callback destroyed may still be running when the host calls dlclose.
  link_args: [
    '-Wl,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'core/exports.map',
  ],
  link_depends: 'core/exports.map',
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
    'core/failure.cc',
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
