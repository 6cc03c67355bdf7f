subdir('workloads')
subdir('memory')
subdir('library')
