id: fdsic_subtract
label: Subtract Interference
category: '[fdsic]'
flags: [python]

parameters:
- {id: track, label: Track, dtype: bool, default: 'True', options: ['True', 'False'], option_labels: ['Yes', 'No']}
- {id: samp_rate, label: Sample Rate, dtype: real, default: '25e6'}
- {id: status_interval, label: Status Interval, dtype: int, default: '1048576', hide: part}
- {id: freeze, label: Freeze, dtype: bool, default: 'False', hide: part}
- {id: bypass, label: Bypass, dtype: bool, default: 'False', hide: part}
- {id: tx_channels, label: TX Channels, dtype: int, default: '1', hide: part}
- {id: rx_channels, label: RX Channels, dtype: int, default: '1', hide: part}

inputs:
- {label: tx, domain: stream, dtype: complex, multiplicity: '${ tx_channels }'}
- {label: rx, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}
- {id: filter, domain: message}
- {id: control, domain: message, optional: true}
- {id: async_msgs, domain: message, optional: true}

outputs:
- {label: out, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}
- {id: status, domain: message, optional: true}
- {id: trigger, domain: message, optional: true}

asserts:
- ${ 1 <= tx_channels <= 8 and 1 <= rx_channels <= 8 }
- ${ status_interval >= 1 }

templates:
  imports: from gnuradio import fdsic
  make: |-
    fdsic.subtract(track=${track}, status_interval=${status_interval}, samp_rate=${samp_rate}, tx_channels=${tx_channels}, rx_channels=${rx_channels})
    self.${id}.set_freeze(${freeze})
    self.${id}.set_bypass(${bypass})
  callbacks:
  - set_freeze(${freeze})
  - set_bypass(${bypass})

documentation: |-
  Predicts the interference from aligned tx and subtracts it from rx. Take both streams from Calibration Capture. The output has one sample for each rx sample, with rx's tags, and is rx unchanged until the tracker has found a path from tx, or without Track until the first filter.

  filter: from ICL Predictor. The stream waits for each at the sample that Calibration Capture tagged. With Track, a live stream waits for no automatic one.
  control: the symbols recalibrate, freeze, unfreeze, bypass and resume, or a pair or dict such as (freeze . #t).
  async_msgs: from the USRP Sink.
  status: a dict of state, reason, delay, cancellation_db, residual_db, leftover_db, model_fault and more.
  trigger: to Calibration Capture, asking for windows on recalibrate, and for fewer once the tracker has found a path.

  Track: follow long and moving echoes, remove phase noise, and pass rx through when subtraction would make it louder. A filter is then learnt from only if it knows more than the tracker. Without Track it is applied as it is.
  Status Interval: in samples.
  Sample Rate: in Hz. It sets how often the tracker is updated, and the unit of Doppler.
  TX Channels, RX Channels: each rx has an output and its own status messages.

file_format: 1
