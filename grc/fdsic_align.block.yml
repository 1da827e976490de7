id: fdsic_align
label: Align TX to RX
category: '[fdsic]'
flags: [python]

parameters:
- {id: delay, label: Delay, dtype: raw, default: None}
- {id: max_delay, label: Max Delay, dtype: int, default: '65536'}
- {id: samp_rate, label: Sample Rate, dtype: real, default: samp_rate}
- {id: watch, label: Watch for Slips, dtype: bool, default: 'True', options: ['True', 'False'], option_labels: ['Yes', 'No'], hide: part}
- id: live
  label: Source
  dtype: enum
  default: None
  options: [None, 'True', 'False']
  option_labels: [Detect, Live radio, File]
  hide: part
- {id: tx_channels, label: TX Channels, dtype: int, default: '1', hide: part}
- {id: rx_channels, label: RX Channels, dtype: int, default: '1', hide: part}

inputs:
- {label: tx, domain: stream, dtype: complex, multiplicity: '${ tx_channels }'}
- {label: rx, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}

outputs:
- {label: tx, domain: stream, dtype: complex, multiplicity: '${ tx_channels }'}
- {label: rx, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}
- {id: backlog, domain: message, optional: true}

asserts:
- ${ 1 <= tx_channels <= 8 and 1 <= rx_channels <= 8 }
- ${ samp_rate > 0 }
- ${ 1 <= max_delay <= 2097152 }
- ${ delay is None or isinstance(delay, (int, list, tuple)) }

templates:
  imports: from gnuradio import fdsic
  make: fdsic.align(delay=${delay}, max_delay=${max_delay}, samp_rate=${samp_rate}, watch=${watch}, live=${live}, tx_channels=${tx_channels}, rx_channels=${rx_channels})

documentation: |-
  Lines tx up with rx: the outputs are tx[n - delay] and rx[n]. Output tx is zero until the delay is known, and is tagged fdsic_delay whenever it changes.

  rx_time tags reveal lost rx samples, and as many tx samples are skipped. Bursts, marked by tx_eob or a length tag, are placed by tx_time or found in rx, with zeros between them. Each is resampled and rotated so that one filter serves them all. rx goes on while tx is idle.

  backlog: connect to Subtract's control port with a live radio. It ends a wait for a filter before the transmitter starves.

  Delay: in samples, of either sign. None searches up to Max Delay on each side, and then up to 2097152 unless Max Delay was lowered.
  Sample Rate: in Hz; an rx_rate tag overrides it.
  Watch for Slips: search again when rx stops matching tx.
  Source: Detect takes rx_time tags, or rx arriving at its sample rate while tx is idle, to mean a live radio.
  TX Channels, RX Channels: each tx has its own delay, and Delay may be a list.

file_format: 1
