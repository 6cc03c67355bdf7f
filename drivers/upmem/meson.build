family = {
  'toml': [
    'upmem.profile.toml',
    'upmem-v1a.profile.toml',
    'upmem-v1b.profile.toml',
    'upmem.policy.toml',
  ],
  'discovery': files('guard/command.cc', 'guard/rules.cc', 'model/sysfs_files.cc'),
  'guard': files(
    'guard/guard.cc',
    'guard/rule_checker.cc',
    'guard/shadow.cc',
    'hand_over/clear.cc',
    'hand_over/rank.cc',
    'hand_over/set_up.cc',
  ),
  'review': files('review.cc'),
  'model': files(
    'model/control_interface.cc',
    'model/frames.cc',
    'model/model.cc',
    'model/mram.cc',
    'model/rank.cc',
    'model/threads.cc',
    'model/tuning.cc',
  ),
  'selftest': files('selftest.cc'),
}
