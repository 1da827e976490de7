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
- {id: bandwidth, label: Bandwidth, dtype: raw, default: None, hide: part}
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
- {id: tx_channels, label: TX Channels, dtype: int, default: '1', hide: part}
- {id: rx_channels, label: RX Channels, dtype: int, default: '1', hide: part}
- {id: keep_moving, label: Keep Moving Echoes, dtype: bool, default: 'False', hide: part}
- {id: keep_tx, label: Keep TX Channels, dtype: raw, default: '[]', hide: part}
- {id: rx_offset_hz, label: RX Offset (Hz), dtype: real, default: '0', hide: part}
- {id: channel_rate_hz, label: Channel Rate (Hz), dtype: real, default: '0', hide: part}

inputs:
- {label: tx, domain: stream, dtype: complex, multiplicity: '${ tx_channels }'}
- {label: rx, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}
- {id: control, domain: message, optional: true}
- {id: async_msgs, domain: message, optional: true}

outputs:
- {label: out, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}
- {id: status, domain: message, optional: true}
- {id: channel, domain: message, optional: true, hide: '${ channel_rate_hz == 0 }'}

asserts:
- ${ 1 <= tx_channels <= 8 and 1 <= rx_channels <= 8 }
- ${ samp_rate > 0 }
- ${ 1 <= max_delay <= 2097152 }
- ${ delay is None or isinstance(delay, (list, tuple)) or delay == int(delay) }
- ${ calibrate is None or isinstance(calibrate, (list, tuple)) }
- ${ isinstance(keep_tx, (list, tuple)) and set(keep_tx) <= set(range(tx_channels)) }
- ${ abs(rx_offset_hz) < samp_rate }
- ${ 0 <= channel_rate_hz <= samp_rate / 256 }

templates:
  imports: from gnuradio import fdsic
  make: |-
    fdsic.canceller(samp_rate=${samp_rate}, model=${model}, calibrate=${calibrate}, delay=${delay}, track=${track}, max_delay=${max_delay}, live=${live}, bandwidth=${bandwidth}, tx_channels=${tx_channels}, rx_channels=${rx_channels}, keep_moving=${keep_moving}, keep_tx=${keep_tx}, rx_offset_hz=${rx_offset_hz}, channel_rate_hz=${channel_rate_hz})
    self.${id}.set_freeze(${freeze})
    self.${id}.set_bypass(${bypass})
  callbacks:
  - set_freeze(${freeze})
  - set_bypass(${bypass})

documentation: |-
  Removes the radio's own transmission from its receive stream. With the defaults it finds the delay, learns while the remote signal is present, and keeps tracking.

  tx: the samples given to the transmitter. It may share a source with a USRP Sink; the block buffers up to 2^23 samples itself. Bursts, marked by tx_eob or a length tag, are placed by tx_time or found in rx.
  rx: the received samples. Losses marked by rx_time are followed exactly.
  out: one sample for each rx sample, with rx's tags. It is rx unchanged until the tracker has found a path from tx, or without Track until the first filter.

  control: the symbols recalibrate, freeze, unfreeze, bypass and resume, or a pair or dict such as (freeze . #t).
  async_msgs: connect the USRP Sink's port of that name.
  status: a dict of state, reason, delay, cancellation_db, residual_db, leftover_db, model_fault and more, 20 times a second of signal.
  channel: a dict of sample, receiver, delays and taps, at the Channel Rate. It has 640 complex taps for each tx in turn, from 96 samples before that tx's delay.

  Model: an ONNX file from fdsic-train; empty is the shipped model.
  Calibration Intervals: (start, length) in rx samples, or a list of them, with no remote signal.
  Delay: rx[n] holds tx[n - delay], in samples. None searches up to Max Delay on each side, and then up to 2097152 unless Max Delay was lowered.
  Track: follow long and moving echoes, remove phase noise, and recover from faults. The model's filter is then only a start. Without Track it is applied as it is.
  Freeze: stop adapting, though not before 65536 samples of tx have been tracked. Bypass: output rx, but keep learning.
  Source: only a live radio's stream goes on without a late filter, and with Track it waits for no automatic one. Detect takes rx_time tags to mean one.
  Bandwidth: the share of the sample rate that tx occupies; None measures it.
  TX Channels, RX Channels: up to 8 of each. A coupler on the amplifier is one more tx. Each rx has an output and its own status messages.
  Keep Moving Echoes: subtract only what holds still, so that a radar keeps its targets. Otherwise they are erased.
  Keep TX Channels: a list such as [1]. These are modelled and left in the output, as for a remote signal that has been decoded and made again.
  RX Offset: rx's centre frequency less tx's.
  Channel Rate: channel messages in a second of signal, up to 1/256 of the sample rate. With 0 the port is hidden.

file_format: 1
