id: fdsic_simulated_radio
label: Simulated Full-Duplex Radio
category: '[fdsic]'
flags: [python, throttle]

parameters:
- {id: samp_rate, label: Sample Rate, dtype: real, default: samp_rate}
- {id: center_freq, label: Center Frequency, dtype: real, default: '915e6', hide: part}
- {id: scene, label: Scene, dtype: enum, default: cable, options: [cable, room, street], option_labels: [Cable, Room, Street]}
- {id: drifting, label: Drifting, dtype: bool, default: 'False', options: ['True', 'False'], option_labels: ['Yes', 'No']}
- {id: remote_db, label: Remote Signal (dB), dtype: raw, default: None}
- {id: faults, label: Faults, dtype: raw, default: '[]', hide: part}
- {id: realtime, label: Real Time, dtype: bool, default: 'False', options: ['True', 'False'], option_labels: ['Yes', 'No'], hide: part}
- {id: lead, label: Transmit Lead, dtype: int, default: '258456', hide: part}
- {id: length_tag, label: Length Tag Name, dtype: string, default: '', hide: part}
- {id: burst_gap, label: Gap Before Untimed Bursts, dtype: raw, default: '(200, 4000)', hide: part}
- {id: truth, label: Truth Outputs, dtype: enum, default: 'False', options: ['True', 'False'], option_labels: ['Yes', 'No'], hide: part}
- {id: seed, label: Seed, dtype: int, default: '0', hide: part}
- {id: tx_channels, label: TX Channels, category: Antennas, dtype: int, default: '1', hide: part}
- {id: rx_channels, label: RX Channels, category: Antennas, dtype: int, default: '1', hide: part}
- {id: couplers, label: Couplers, category: Antennas, dtype: int, default: '0', hide: part}
- {id: cross_db, label: Cross Paths (dB), category: Antennas, dtype: real, default: '-6', hide: part}
- {id: separate_oscillators, label: Separate Oscillators, category: Antennas, dtype: bool, default: 'False', options: ['True', 'False'], option_labels: ['Yes', 'No'], hide: part}
- {id: tx_rms, label: Nominal TX RMS, category: Link, dtype: real, default: '0.15', hide: part}
- {id: interference_db, label: Interference (dB), category: Link, dtype: real, default: '50', hide: part}
- {id: delay, label: Delay, category: Link, dtype: real, default: '137.3', hide: part}
- {id: echoes, label: Echoes, category: Link, dtype: raw, default: '((1.4, -20, 1), (3.7, -35, -2))', hide: part}
- {id: saturation, label: Amplifier Saturation, category: Link, dtype: real, default: '0.4', hide: part}
- {id: image_db, label: I/Q Image (dB), category: Link, dtype: raw, default: '-34', hide: part}
- {id: tx_noise_db, label: Transmitter Noise (dB), category: Link, dtype: raw, default: None, hide: part}
- {id: phase_noise_deg, label: Phase Noise (deg RMS), category: Link, dtype: real, default: '0', hide: part}
- {id: frequency_offset_hz, label: Frequency Offset (Hz), category: Link, dtype: real, default: '0', hide: part}
- {id: clock_offset_ppm, label: Clock Offset (ppm), category: Link, dtype: real, default: '0', hide: part}
- {id: tuning_offset_hz, label: Digital Tuning (Hz), category: Link, dtype: real, default: '0', hide: part}
- {id: rx_dc_db, label: Receiver DC (dB), category: Link, dtype: raw, default: None, hide: part}
- {id: dc_removal_s, label: DC Removal (s), category: Link, dtype: raw, default: None, hide: part}
- {id: remote_waveform, label: Waveform, category: Remote Station, dtype: enum, default: gaussian, options: [gaussian, ofdm, qpsk, multitone, framed, hopping, chirp, lora, fsk], option_labels: [Gaussian, OFDM, QPSK, Multitone, Framed OFDM, Hopping, Chirp, LoRa-like, FSK], hide: part}
- {id: remote_bandwidth, label: Bandwidth, category: Remote Station, dtype: real, default: '0.65', hide: part}
- {id: remote_offset_hz, label: Frequency Offset (Hz), category: Remote Station, dtype: real, default: '0', hide: part}
- {id: remote_duty, label: Duty, category: Remote Station, dtype: real, default: '1', hide: part}
- {id: remote_period, label: Keying Period, category: Remote Station, dtype: int, default: '16000', hide: part}
- {id: remote_lag, label: Lag, category: Remote Station, dtype: int, default: '0', hide: part}

inputs:
- {label: tx, domain: stream, dtype: complex, multiplicity: '${ tx_channels }'}
- {id: command, domain: message, optional: true}
- {id: fault, domain: message, optional: true}

outputs:
- {label: rx, domain: stream, dtype: complex, multiplicity: '${ rx_channels + couplers }'}
- {label: remote, domain: stream, dtype: complex, multiplicity: '${ rx_channels + couplers }', hide: "${ truth == 'False' }"}
- {label: noise, domain: stream, dtype: complex, multiplicity: '${ rx_channels + couplers }', hide: "${ truth == 'False' }"}
- {id: async_msgs, domain: message, optional: true}

asserts:
- ${ 1 <= tx_channels <= 8 and 1 <= rx_channels <= 8 and 0 <= couplers <= tx_channels }
- ${ samp_rate > 0 }
- ${ 0 <= lead <= 16777216 }
- ${ 0 <= delay <= 4194304 }
- ${ seed >= 0 }
- ${ tx_rms > 0 }
- ${ saturation > 0 }
- ${ all(-64 <= echo[0] <= 1024 for echo in echoes) }
- ${ abs(clock_offset_ppm) <= 100 }
- ${ 0 < remote_bandwidth <= 1 }
- ${ 0 <= remote_duty <= 1 }
- ${ remote_period >= 1 }
- ${ all(isinstance(fault[0], str) and 1 <= len(fault) <= 3 for fault in faults) }

templates:
  imports: from gnuradio import fdsic
  make: |-
    fdsic.simulated_radio(
        ${samp_rate}, center_freq=${center_freq}, lead=${lead}, faults=${faults},
        realtime=${realtime}, truth=${truth}, seed=${seed}, drifting=${drifting},
        remote_db=${remote_db}, remote_waveform="${remote_waveform}", tx_rms=${tx_rms},
        interference_db=${interference_db}, delay=${delay}, echoes=${echoes},
        saturation=${saturation}, image_db=${image_db}, tx_noise_db=${tx_noise_db},
        phase_noise_deg=${phase_noise_deg}, frequency_offset_hz=${frequency_offset_hz},
        length_tag=${length_tag}, burst_gap=${burst_gap},
        scene="${scene}", clock_offset_ppm=${clock_offset_ppm},
        tuning_offset_hz=${tuning_offset_hz}, rx_dc_db=${rx_dc_db}, dc_removal_s=${dc_removal_s},
        remote_bandwidth=${remote_bandwidth}, remote_offset_hz=${remote_offset_hz},
        remote_duty=${remote_duty}, remote_period=${remote_period}, remote_lag=${remote_lag},
        tx_channels=${tx_channels}, rx_channels=${rx_channels}, couplers=${couplers},
        cross_db=${cross_db}, separate_oscillators=${separate_oscillators})
  # Companion would turn a keyword that shares a variable's name into self.name.
  callbacks:
  - set_center_freq(${center_freq})
  - "set_link(**{'drifting': ${drifting}})"
  - "set_link(**{'remote_db': ${remote_db}})"
  - "set_link(**{'interference_db': ${interference_db}})"
  - "set_link(**{'saturation': ${saturation}})"
  - "set_link(**{'image_db': ${image_db}})"
  - "set_link(**{'tx_noise_db': ${tx_noise_db}})"
  - "set_link(**{'phase_noise_deg': ${phase_noise_deg}})"
  - "set_link(**{'frequency_offset_hz': ${frequency_offset_hz}})"
  - "set_link(**{'clock_offset_ppm': ${clock_offset_ppm}})"
  - "set_link(**{'tuning_offset_hz': ${tuning_offset_hz}})"
  - "set_link(**{'rx_dc_db': ${rx_dc_db}})"
  - "set_link(**{'remote_bandwidth': ${remote_bandwidth}})"
  - "set_link(**{'remote_offset_hz': ${remote_offset_hz}})"
  - "set_link(**{'remote_duty': ${remote_duty}})"
  - "set_link(**{'remote_period': ${remote_period}})"
  - "set_link(**{'remote_lag': ${remote_lag}})"

documentation: |-
  Stands in for a USRP Sink and Source in loopback. The defaults are the reference link: 16-bit converters, an I/Q image, an oversampled amplifier, two echoes, and interference 50 dB above the noise.

  tx: full scale is 1.0. tx_sob, tx_time and tx_eob place bursts on the device's clock, with silence between them. With a Length Tag Name, such tags start and end the bursts instead, and other samples are dropped.
  rx: tagged with rx_time, rx_rate and rx_freq at the start, after a detected loss and at a retune.
  remote, noise: those parts of rx, with Truth Outputs on.
  command: UHD's freq and tag commands.
  fault: a kind as a symbol, or a pair (kind . size).
  async_msgs: UHD's underflow, time_error, seq_error and burst_ack events, and overflows.

  Scene: a room adds walls and people walking, and a street buildings and cars, on top of Echoes.
  Drifting: the phase turns 0.5 rad/s and the last echo has 5 Hz of Doppler.
  Remote Signal, Interference, Receiver DC: dB above the noise. None is no remote signal.
  DC Removal: the time constant with which the receiver takes out DC. An N210's is 0.0105.
  Faults: a list of (kind, sample, size), such as [("rx_loss", 1000000, 363)]. The size may be left out.
      rx_loss, rx_loss_untagged, nan, underflow, late, tx_slip: samples
      rx_gain, tx_gain: dB
      retune: Hz
      rx_restart: samples lost, after which rx goes on off the sample grid
      overflow: halts rx until restart_rx() is called
  Real Time: never outrun the wall clock, and keep rx flowing between bursts. Otherwise only tx moves the clock, and runs repeat exactly. Either way, once tx has kept it waiting for 0.5 s (2 s within a burst), it runs on the wall clock.
  Gap Before Untimed Bursts: the fewest and the most samples.
  Transmit Lead: samples by which tx must run ahead of rx. The default is an N210's buffer.
  Nominal TX RMS: the level at which the interference is as stated.
  Echoes: each (delay in samples, level in dB, phase in radians, Doppler in Hz), against the direct path.
  I/Q Image, Transmitter Noise: dB against the signal, or None.
  Phase Noise, Frequency Offset: between the tx and rx oscillators.
  Clock Offset: rx's sample clock is this much faster than tx's.
  Digital Tuning: the part of the centre frequency that is tuned outside the mixers. The I/Q image turns at twice this.
  Antennas: Cross Paths is the level from a transmitter into the receivers other than its own. Each coupler is one more rx output, after the others, that hears one amplifier alone. With Separate Oscillators, each transmitter and each receiver has its own phase noise, as on an X310.
  Remote Station: its bandwidth is a share of the sample rate. It is on for the first Duty of every Keying Period, in samples. Its frames and slots arrive Lag samples after those of tx.

file_format: 1
