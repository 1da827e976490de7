id: fdsic_alpha_normalizer
label: Alpha Normalizer
category: '[fdsic]'
flags: [python]

inputs:
- {id: window, domain: message}

outputs:
- {id: window, domain: message}

templates:
  imports: from gnuradio import fdsic
  make: fdsic.alpha_normalizer()

documentation: |-
  Estimates the complex gain from tx to rx over the window's examples, divides rx by it, and stores it in the field alpha. One model then serves any radio's gain and phase.

  Its regulariser and floor are relative to signal power, so no full scale is assumed. Place it after Stride Decimator.

file_format: 1
