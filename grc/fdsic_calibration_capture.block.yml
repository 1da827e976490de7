id: fdsic_calibration_capture
label: Calibration Capture
category: '[fdsic]'
flags: [python]

parameters:
- {id: intervals, label: Intervals, dtype: raw, default: '[]'}
- {id: period, label: Period, dtype: int, default: '25000000'}
- {id: length, label: Length, dtype: int, default: '65536'}
- {id: tag, label: Tag Key, dtype: string, default: calibrate, hide: part}
- {id: warm_up, label: Warm Up, dtype: bool, default: 'True', options: ['True', 'False'], option_labels: ['Yes', 'No']}
- {id: tx_channels, label: TX Channels, dtype: int, default: '1', hide: part}
- {id: rx_channels, label: RX Channels, dtype: int, default: '1', hide: part}

inputs:
- {label: tx, domain: stream, dtype: complex, multiplicity: '${ tx_channels }'}
- {label: rx, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}
- {id: trigger, domain: message, optional: true}

outputs:
- {label: tx, domain: stream, dtype: complex, multiplicity: '${ tx_channels }'}
- {label: rx, domain: stream, dtype: complex, multiplicity: '${ rx_channels }'}
- {id: window, domain: message, multiplicity: '${ rx_channels }'}

asserts:
- ${ 1 <= tx_channels <= 8 and 1 <= rx_channels <= 8 }
- ${ 1 <= length <= 4194304 }
- ${ period == 0 or period >= length }
- ${ all(pair[0] >= 0 and 1 <= pair[1] <= 4194304 for pair in intervals) }

templates:
  imports: from gnuradio import fdsic
  make: fdsic.calibration_capture(intervals=${intervals}, period=${period}, length=${length}, tag=${tag}, warm_up=${warm_up}, tx_channels=${tx_channels}, rx_channels=${rx_channels})

documentation: |-
  Cuts calibration windows from aligned tx and rx. Both streams pass through; connect them to Subtract, which learns from a tag when each filter takes effect.

  trigger: any message starts a window now; a dict may give its start and length. Connect Subtract's trigger port, so that its recalibrate command works.
  window: a dict of tx, rx, tx_power and start.

  Intervals: a list of (start, length), in rx samples.
  Period: samples between automatic windows; 0 for none.
  Length: of a window, in samples.
  Tag Key: a tag with this key, on either input, starts a window. An integer value is its length.
  Warm Up: begin with short windows back to back, so that the first filter comes early.
  TX Channels, RX Channels: each receiver has a window port, for a predictor of its own. Its windows hold every tx.

file_format: 1
