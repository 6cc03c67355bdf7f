family = {
  'toml': ['loop.policy.toml', 'loop.profile.toml'],
  'discovery': [],
  'guard': files('hand_over.cc'),
  'review': [],
  'model': [],
  'selftest': [],
}
