id: fdsic_per_sample_canceller
label: Per-Sample Canceller
category: '[fdsic]'
flags: [python]

parameters:
- {id: samp_rate, label: Sample Rate, dtype: real, default: samp_rate}
- {id: model, label: Model, dtype: file_open, default: '', hide: part}
- {id: delay, label: Delay, dtype: raw, default: None, hide: part}
- {id: max_delay, label: Max Delay, dtype: int, default: '65536', hide: part}
- {id: period, label: Context Period, dtype: int, default: '4096'}
- {id: freeze, label: Freeze, dtype: bool, default: 'False', hide: part}
- {id: bypass, label: Bypass, dtype: bool, default: 'False', hide: part}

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
- ${ 1 <= period <= 4194304 }
- ${ delay is None or delay == int(delay) }

templates:
  imports: from gnuradio import fdsic
  make: |-
    fdsic.per_sample_canceller(samp_rate=${samp_rate}, model=${model}, delay=${delay}, period=${period}, max_delay=${max_delay})
    self.${id}.set_freeze(${freeze})
    self.${id}.set_bypass(${bypass})
  callbacks:
  - set_freeze(${freeze})
  - set_bypass(${bypass})

documentation: |-
  The paper's canceller as the paper runs it: a transformer answers one query for each sample. One core manages about a hundred thousand samples a second, so this is a reference. For a radio, give the same model to the Self-Interference Canceller, which compiles it to a filter.

  tx: the samples given to the transmitter.
  rx: the received samples.
  out: one sample for each rx sample, with rx's tags. Until the first context is complete it is rx unchanged.

  control: the symbols recalibrate, freeze, unfreeze, bypass and resume, or a pair or dict such as (freeze . #t).
  async_msgs: accepted and ignored, so that this block can stand in for the canceller.
  status: a dict of state, reason, delay, cancellation_db and residual_db, once a period.

  Model: a `direct` ONNX file from fdsic-train; empty is the shipped one.
  Delay: rx[n] holds tx[n - delay], in samples. None searches up to Max Delay on each side.
  Context Period: in samples. Up to 128 examples from each period are the context for the next.
  Freeze: keep the current context. Bypass: output rx, but keep learning.

file_format: 1
