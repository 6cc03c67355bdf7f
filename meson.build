project(
  'devgate',
  'cpp',
  version: '0.4.0',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20',
    'warning_level=2',
    'optimization=2',
    'debug=false',
    'b_pie=true',
    'unity=on',
    'unity_size=40',
  ],
)

if host_machine.system() != 'linux' or host_machine.cpu_family() != 'x86_64'
  error('devgate runs on x86-64 Linux')
endif

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-D_GLIBCXX_ASSERTIONS',
  '-fstack-protector-strong',
  '-fstack-clash-protection',
  '-fno-sanitize-recover=all',
  '-ffunction-sections',
  '-fdata-sections',
  language: 'cpp',
)
if get_option('b_sanitize') == 'thread'
  # TSan cannot follow the fences in Asio, or those on memory that another process shares.
  add_project_arguments(cpp.get_supported_arguments('-Wno-tsan'), language: 'cpp')
endif
# A unity build has one object for each library, so the linker must drop what a program never calls.
add_project_link_arguments('-Wl,-z,relro,-z,now,--gc-sections', language: 'cpp')

# For our own code; protoc's output does not pass them.
strict = declare_dependency(
  compile_args: ['-Wconversion', '-Wshadow', '-Wnon-virtual-dtor', '-Wno-missing-field-initializers']
  + cpp.get_supported_arguments('-Wno-restrict'),  # GCC 12 raises it on plain std::string sums
  include_directories: '.',
)

threads = dependency('threads')

# UBSan's tables hold two million pointers, which would be relocated at every start.
quick_start = get_option('b_sanitize').contains('undefined') ? ['-no-pie'] : []

fuzzable = declare_dependency(compile_args: get_option('fuzz') ? '-fsanitize=fuzzer-no-link' : [])

# For code that runs once for each sandbox or command. JSON and gRPC are slow to optimise.
not_hot = get_option('optimization') == '2' ? ['optimization=1'] : []
# For code that runs where a sanitizer cannot, or that is not under test.
plain = ['b_sanitize=none', 'b_pie=false', 'unity=off']
if get_option('b_sanitize') != 'none'
  plain += 'optimization=0'
endif
static_program = {'dependencies': [strict, threads], 'link_args': '-static', 'override_options': plain}

with_programs = get_option('programs').disable_auto_if(meson.is_subproject()).allowed()
subdir('client')
if not with_programs
  subdir_done()
endif

fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
seccomp = dependency('libseccomp', include_type: 'system')
cpp.has_header('tl/expected.hpp', required: true)

subdir('proto')
subdir('client/preload')
subdir('policy')
subdir('drivers')
subdir('proxy')
subdir('tools')
if get_option('tests')
  subdir('tests')
endif
