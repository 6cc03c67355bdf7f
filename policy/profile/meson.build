profile_library = static_library(
  'profile',
  'read_hand_over.cc',
  'read_ioctl.cc',
  'read_profile.cc',
  'struct_reader.cc',
  dependencies: [base],
)
profile = declare_dependency(link_with: profile_library, dependencies: [base])
