id: fdsic_icl_predictor
label: ICL Predictor
category: '[fdsic]'
flags: [python]

parameters:
- {id: model, label: Model, dtype: file_open, default: ''}

inputs:
- {id: window, domain: message}

outputs:
- {id: filter, domain: message}

asserts:
- ${ isinstance(model, str) }

templates:
  imports: from gnuradio import fdsic
  make: fdsic.icl_predictor(model=${model})

documentation: |-
  Runs the transformer on each calibration window, on one thread, and publishes a filter for Subtract. A window that supports no filter is answered with the reason, and Subtract carries on as it was.

  window: from Alpha Normalizer.
  filter: to Subtract.

  Model: an ONNX file from fdsic-train, or a baseline's name; empty is the shipped model. A wrong or damaged file is refused when the flowgraph is built.

file_format: 1
