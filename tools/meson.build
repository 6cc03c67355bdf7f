command_line = declare_dependency(
  compile_args: '-DDEVGATE_VERSION="@0@"'.format(meson.project_version()),
  dependencies: dependency('CLI11', include_type: 'system'),
)

subdir('common')
subdir('devgate')
subdir('devgated')
subdir('kubelet')
subdir('runtime')
subdir('nvidia-table')
subdir('dist')

# Every program is linked here, since they look for each other in one directory.
foreach name, program : {
  'devgate': ['devgate/main.cc', cli],
  'devgate-kubelet-plugin': ['kubelet/main.cc', kubelet],
  'devgate-runtime': ['runtime/main.cc', runtime],
  'devgated': ['devgated/main.cc', daemon],
}
  executable(
    name,
    program[0],
    dependencies: program[1],
    link_args: quick_start,
    override_options: not_hot,
    install: true,
  )
endforeach

helper = {'install': true, 'install_dir': 'libexec/devgate'}
foreach name, program : {
  'devgate-compile': ['../proxy/compiler/main.cc', compiler],
  'devgate-escort': ['../proxy/supervisor/main.cc', supervisor],
  'devgate-handover': ['../proxy/hand_over/main.cc', hand_over],
  'devgate-launch': ['../proxy/launch/main.cc', launch],
  'devgate-selftest': ['devgate/selftest/main.cc', selftest],
  'devgate-tracer': ['../proxy/tracer/main.cc', tracer],
  'devgate-worker': ['../proxy/worker/main.cc', worker],
}
  executable(name, program[0], dependencies: program[1], link_args: quick_start, kwargs: helper)
endforeach

foreach name : ['enter', 'init']
  executable(
    'devgate-' + name,
    '../proxy/launch/@0@_main.cc'.format(name),
    link_with: entry_library,
    kwargs: static_program + helper,
  )
endforeach

shared_module(
  'devgate-admin',
  'common/admin_client.cc',
  dependencies: admin_messages,
  override_options: not_hot,
  kwargs: helper,
)
shared_module('devgate-sim', dependencies: models, kwargs: helper)

executable('tpu-demo', 'example/tpu_demo.cc', kwargs: static_program)
