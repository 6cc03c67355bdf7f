sequence_parts = static_library(
  'memory-sequences',
  'areas.cc',
  'children.cc',
  'operations.cc',
  'probes.cc',
  'range.cc',
  'sequence.cc',
  'siblings.cc',
  dependencies: [strict, threads],
  override_options: plain,
)
executable('memory_sequences', 'main.cc', link_with: sequence_parts, kwargs: static_program)

# Dynamic, so that it gets the preload library.
executable(
  'memory_sequences_dynamic',
  'main.cc',
  link_with: sequence_parts,
  dependencies: [strict, threads],
  override_options: plain,
)

executable('gigantic_page', 'gigantic_page.cc', kwargs: static_program)
