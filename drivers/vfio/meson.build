family = {
  'toml': ['vfio-pci.policy.toml', 'vfio-pci.profile.toml'],
  'discovery': [],
  'guard': [],
  'review': [],
  'model': files(
    'model/container.cc',
    'model/file_numbers.cc',
    'model/group.cc',
    'model/iommu_type1.cc',
    'model/model.cc',
    'model/pci_config.cc',
    'model/pci_device.cc',
    'model/pci_interrupts.cc',
  ),
  'selftest': files('selftest.cc'),
}
