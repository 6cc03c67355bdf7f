subdir('unit')
subdir('workloads')
subdir('library')
subdir('bench')
