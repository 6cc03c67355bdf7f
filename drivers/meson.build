# The one list of families. Each has a directory here, with a meson.build and a family.h.
# Where two profiles match a device, the later one has it.
families = ['amd', 'loop', 'nvidia', 'vfio', 'tpu', 'tenstorrent', 'upmem']

# One library a part, so that a program links only those that it uses.
part_sources = {
  # What root's programs need: finding devices, their views, and reading guard rules.
  'discovery': files(
    'discovery/describe_model.cc',
    'discovery/device_matcher.cc',
    'discovery/discovery.cc',
    'families.cc',
    'hand_over.cc',
    'sysfs/mirror.cc',
    'sysfs/model_pci.cc',
    'sysfs/sysfs.cc',
    'sysfs/sysfs_view.cc',
    'sysfs/udev.cc',
    'sysfs/view.cc',
  ),
  # Guards and hand-over routines.
  'guard': files('family_guards.cc'),
  'review': files('review.cc'),
  'model': files('sim/family_models.cc'),
  'selftest': files('family_selftests.cc', 'selftest/fixture.cc', 'selftest/memory.cc'),
}

fs = import('fs')
family_includes = []
family_descriptors = []
embedded = {'profile': [], 'policy': [], 'named': []}
lists = {'profile': 'sources.profiles', 'policy': 'sources.policies', 'named': 'named'}
foreach name : families
  subdir(name)
  family_includes += '#include "drivers/@0@/family.h"'.format(name)
  family_descriptors += name + '::kFamily'
  foreach part : part_sources.keys()
    part_sources += {part: part_sources[part] + family[part]}
  endforeach
  foreach file : family['toml']
    kind = file.split('.')[-2]
    line = '  @0@.push_back({"drivers/@1@", R"toml('.format(lists[kind], name / file)
    embedded += {kind: embedded[kind] + [line + fs.read(name / file) + ')toml", true});']}
  endforeach
  unset_variable('family')
endforeach

configure_file(
  input: 'family_list.h.in',
  output: 'family_list.h',
  configuration: {'INCLUDES': '\n'.join(family_includes), 'FAMILIES': ', '.join(family_descriptors)},
)
built_in_sources = configure_file(
  input: 'built_in_sources.cc.in',
  output: 'built_in_sources.cc',
  configuration: {
    'SOURCES': '\n'.join(embedded['profile'] + embedded['policy']),
    'NAMED': '\n'.join(embedded['named']),
  },
)

udev = dependency('libudev', include_type: 'system')
drivers = declare_dependency(
  link_with: static_library(
    'drivers',
    part_sources['discovery'],
    built_in_sources,
    dependencies: [policy, threads, udev],
  ),
  dependencies: [policy, threads, udev],
)
guards = declare_dependency(
  link_with: static_library('guards', part_sources['guard'], dependencies: drivers),
  dependencies: drivers,
)
guard_reviews = declare_dependency(
  link_with: static_library('guard-reviews', part_sources['review'], dependencies: [guards, review]),
  dependencies: [guards, review],
)
# For libdevgate-sim.so and for tests. It is linked whole, since nothing names its entry point.
models = declare_dependency(
  link_whole: static_library('models', part_sources['model'], dependencies: drivers),
  dependencies: drivers,
)
self_tests = declare_dependency(
  link_with: static_library(
    'self-tests',
    part_sources['selftest'],
    include_directories: client_headers,
    dependencies: [drivers, review],
    override_options: not_hot,
  ),
  include_directories: client_headers,
  dependencies: [drivers, review],
)
