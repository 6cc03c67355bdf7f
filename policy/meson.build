subdir('base')
subdir('profile')
subdir('rules')
subdir('review')
