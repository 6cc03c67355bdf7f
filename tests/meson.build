subdir('unit')
subdir('programs')
subdir('fuzz')
if get_option('b_sanitize') == 'none'
  subdir('bench')
endif
