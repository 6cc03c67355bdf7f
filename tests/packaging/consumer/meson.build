# A project of its own, which finds devgate through pkg-config or in subprojects/devgate.
project('consumer', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=plain'])

executable('consumer', 'consumer.cc', dependencies: dependency('devgate', fallback: 'devgate'))
