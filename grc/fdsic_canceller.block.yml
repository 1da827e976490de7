id: fdsic_canceller
label: Self-Interference Canceller
category: '[fdsic]'
flags: [python]

parameters:
- {id: samp_rate, label: Sample Rate, dtype: real, default: samp_rate}
- {id: model, label: Model, dtype: file_open, default: '', hide: part}
- {id: calibrate, label: Calibration Intervals, dtype: raw, default: None, hide: part}
- {id: delay, label: Delay, dtype: raw, default: None, hide: part}
- {id: max_delay, label: Max Delay, dtype: int, default: '65536', hide: part}
- {id: track, label: Track, dtype: bool, default: 'True', options: ['True', 'False'], option_labels: ['Yes', 'No']}
- {id: freeze, label: Freeze, dtype: bool, default: 'False', hide: part}
- {id: bypass, label: Bypass, dtype: bool, default: 'False', hide: part}
- id: live
  label: Source
  dtype: enum
  default: None
  options: [None, 'True', 'False']
  option_labels: [Detect, Live radio, File]
  hide: part

inputs:
- {label: tx, domain: stream, dtype: complex}
- {label: rx, domain: stream, dtype: complex}
- {id: control, domain: message, optional: true}
- {id: async_msgs, domain: message, optional: true}

outputs:
- {label: out, domain: stream, dtype: complex}
- {id: status, domain: message, optional: true}

asserts:
- ${ samp_rate > 0 }
- ${ 1 <= max_delay <= 2097152 }
- ${ delay is None or delay == int(delay) }
- ${ calibrate is None or isinstance(calibrate, (list, tuple)) }

templates:
  imports: from gnuradio import fdsic
  make: |-
    fdsic.canceller(samp_rate=${samp_rate}, model=${model}, calibrate=${calibrate}, delay=${delay}, track=${track}, max_delay=${max_delay}, live=${live})
    self.${id}.set_freeze(${freeze})
    self.${id}.set_bypass(${bypass})
  callbacks:
  - set_freeze(${freeze})
  - set_bypass(${bypass})

documentation: |-
  Removes the radio's own transmission from its receive stream. With the defaults it finds the delay, learns while the remote signal is present, and keeps tracking.

  tx: the samples given to the transmitter. It may share a source with a USRP Sink; the block buffers up to 2^23 samples itself. Timed bursts (tx_time, tx_eob) are placed against rx_time.
  rx: the received samples. Losses marked by rx_time are followed exactly.
  out: one sample for each rx sample, with rx's tags. Until the first filter it is rx unchanged.

  control: the symbols recalibrate, freeze, unfreeze, bypass and resume, or a pair or dict such as (freeze . #t).
  async_msgs: connect the USRP Sink's port of that name.
  status: a dict of state, reason, delay, cancellation_db, residual_db and more, 20 times a second of signal.

  Model: an ONNX file from fdsic-train; empty is the shipped model.
  Calibration Intervals: (start, length) in rx samples, or a list of them, with no remote signal.
  Delay: rx[n] holds tx[n - delay], in samples. None searches up to Max Delay on each side.
  Track: follow drift and recover from faults.
  Freeze: keep the filter as it is. Bypass: output rx, but keep learning.
  Source: only a live radio's stream goes on without a late filter. Detect takes rx_time tags to mean one.

file_format: 1
