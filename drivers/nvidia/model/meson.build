nvidia_model_code = files('answers.cc', 'controls.cc', 'model.cc', 'objects.cc', 'uvm.cc') + [
  configure_file(
    input: 'h100_answers.cc.in',
    output: 'h100_answers.cc',
    configuration: {'ANSWERS': fs.read('h100.answers')},
  ),
]
