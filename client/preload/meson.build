cpp.has_header('Zydis/Zydis.h', required: true)
emulator_sources = files(
  'emulator.cc',
  'emulator_decode.cc',
  'emulator_integer.cc',
  'emulator_registers.cc',
  'emulator_string.cc',
  'emulator_vector.cc',
)

# The same functions under glibc's other names for them.
aliases = {
  'open64': 'open', '__open_2': 'open', '__open64_2': 'open',
  'openat64': 'openat', '__openat_2': 'openat', '__openat64_2': 'openat',
  '__sigaction': 'sigaction', 'bsd_signal': 'signal', 'ssignal': 'signal',
  'sysv_signal': '__sysv_signal',
  '__pread64_chk': '__pread_chk', 'preadv64v2': 'preadv2', 'pwritev64v2': 'pwritev2',
  '__poll_chk': 'poll', '__ppoll_chk': 'ppoll',
}
foreach name : [
  'creat', 'fcntl', 'fopen', 'freopen', 'fstat', 'fstatat', 'lockf', 'lseek', 'lstat', 'mmap',
  'pread', 'preadv', 'pwrite', 'pwritev', 'stat', '__fxstat', '__fxstatat', '__lxstat', '__xstat',
]
  aliases += {name + '64': name}
endforeach
# It needs libc alone: linking fails if anything calls into libstdc++.
link_arguments = ['-nodefaultlibs', '-lc', '-lgcc']
foreach alias, name : aliases
  link_arguments += '-Wl,--defsym=@0@=@1@'.format(alias, name)
endforeach

preload_flags = ['-fno-exceptions', '-fno-rtti', '-U_GLIBCXX_ASSERTIONS', '-U_FILE_OFFSET_BITS']
# Never sanitized, since it is loaded into programs that are not.
preload_options = ['b_sanitize=none', 'b_lundef=true', 'optimization=2', 'unity=off']

# It takes a flag to keep this code off the vector registers, since clang ignores GCC's pragma.
preload_hooks = static_library(
  'hooks',
  'hooks.cc',
  cpp_args: [preload_flags, '-mno-sse'],
  dependencies: strict,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: preload_options,
  pic: true,
)

shared_library(
  'devgate-preload',
  'call_site.cc',
  'checked_mappings.cc',
  'close.cc',
  'device_poll.cc',
  'epoll.cc',
  'faults.cc',
  'fcntl.cc',
  'handlers.cc',
  'interruptions.cc',
  'io.cc',
  'ioctl.cc',
  'mmap.cc',
  'open.cc',
  'own_ring.cc',
  'parts.cc',
  'poll.cc',
  'proxy_fd.cc',
  'select.cc',
  'signals.cc',
  'start.cc',
  'status.cc',
  'stdio.cc',
  'usable.cc',
  '../../proto/stub.cc',
  emulator_sources,
  cpp_args: preload_flags,
  link_whole: preload_hooks,
  link_args: link_arguments,
  dependencies: strict,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: preload_options,
  install: true,
  install_dir: 'libexec/devgate',
)
