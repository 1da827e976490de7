id: fdsic_subtract
label: Subtract Interference
category: '[fdsic]'
flags: [python]

parameters:
- {id: track, label: Track, dtype: bool, default: 'True', options: ['True', 'False'], option_labels: ['Yes', 'No']}
- {id: status_interval, label: Status Interval, dtype: int, default: '1048576', hide: part}
- {id: freeze, label: Freeze, dtype: bool, default: 'False', hide: part}
- {id: bypass, label: Bypass, dtype: bool, default: 'False', hide: part}

inputs:
- {label: tx, domain: stream, dtype: complex}
- {label: rx, domain: stream, dtype: complex}
- {id: filter, domain: message}
- {id: control, domain: message, optional: true}
- {id: async_msgs, domain: message, optional: true}

outputs:
- {label: out, domain: stream, dtype: complex}
- {id: status, domain: message, optional: true}
- {id: trigger, domain: message, optional: true}

asserts:
- ${ status_interval >= 1 }

templates:
  imports: from gnuradio import fdsic
  make: |-
    fdsic.subtract(track=${track}, status_interval=${status_interval})
    self.${id}.set_freeze(${freeze})
    self.${id}.set_bypass(${bypass})
  callbacks:
  - set_freeze(${freeze})
  - set_bypass(${bypass})

documentation: |-
  Applies the filter to aligned tx and subtracts the result from rx. Take both streams from Calibration Capture. The output has one sample for each rx sample, with rx's tags, and is rx unchanged until the first filter.

  filter: from ICL Predictor. The stream waits for each at the sample that Calibration Capture tagged.
  control: the symbols recalibrate, freeze, unfreeze, bypass and resume, or a pair or dict such as (freeze . #t).
  async_msgs: from the USRP Sink.
  status: a dict of state, reason, delay, cancellation_db, residual_db and more.
  trigger: to Calibration Capture, asking for new windows.

  Track: follow gain, phase and channel drift, try automatic filters out before using them, and pass rx through when subtraction would make it louder.
  Status Interval: in samples.

file_format: 1
