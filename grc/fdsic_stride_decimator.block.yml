id: fdsic_stride_decimator
label: Stride Decimator
category: '[fdsic]'
flags: [python]

parameters:
- {id: bandwidth, label: Bandwidth Share, dtype: real, default: '0'}

inputs:
- {id: window, domain: message}

outputs:
- {id: window, domain: message}

asserts:
- ${ 0 <= bandwidth <= 1 }

templates:
  imports: from gnuradio import fdsic
  make: fdsic.stride_decimator(bandwidth=${bandwidth})

documentation: |-
  Picks the examples that the transformer sees: at most 128, a multiple of d = ceil(1 / bandwidth) samples apart, since closer ones would be near duplicates. It adds the fields stride and examples to the window; the solve still uses every sample.

  Bandwidth Share: tx's occupied bandwidth over the sample rate. 0 measures it in each window.

file_format: 1
