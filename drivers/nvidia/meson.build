h100_answers = configure_file(
  input: 'model/h100_answers.cc.in',
  output: 'h100_answers.cc',
  configuration: {'ANSWERS': fs.read('model/h100.answers')},
)
family = {
  'toml': [
    'nvidia.policy.toml',
    'nvidia.profile.toml',
    'tables/nvidia-535.profile.toml',
    'tables/nvidia-570.profile.toml',
    'tables/nvidia-580.profile.toml',
    'tables/nvidia-590.profile.toml',
  ],
  'discovery': files('guard/check_rules.cc', 'view.cc'),
  'guard': files(
    'guard/fields.cc',
    'guard/granted_gpus.cc',
    'guard/guard.cc',
    'guard/lists.cc',
    'guard/object_tree.cc',
    'guard/objects.cc',
    'guard/sharing.cc',
    'guard/uvm.cc',
  ),
  'review': [],
  'model': files(
    'model/answers.cc',
    'model/controls.cc',
    'model/model.cc',
    'model/objects.cc',
    'model/uvm.cc',
  ) + [h100_answers],
  'selftest': files('selftest.cc'),
}
