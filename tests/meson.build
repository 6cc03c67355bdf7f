#subdir('unit')
subdir('workloads')
