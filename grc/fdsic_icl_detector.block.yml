id: fdsic_icl_detector
label: ICL Detector
category: '[fdsic]'
flags: [python]

parameters:
-   id: frame_length
    label: Frame Length (symbols)
    dtype: int
    default: '512'
-   id: pilots
    label: Pilots
    dtype: raw
    default: '32'
-   id: frame_tag
    label: Frame Tag
    dtype: string
    default: ''
-   id: length_tag
    label: Length Tag
    dtype: string
    default: ''
    hide: part
-   id: antennas
    label: Antennas
    dtype: int
    default: '1'
    hide: part
-   id: model
    label: Model
    dtype: file_open
    default: ''
    hide: part

inputs:
-   domain: stream
    dtype: complex
    multiplicity: ${ antennas }

outputs:
-   label: soft
    domain: stream
    dtype: float

asserts:
- ${ 1 <= antennas <= 16 }
- ${ antennas == 1 or bool(model) }
- ${ 1 <= (len(pilots) if hasattr(pilots, '__len__') else pilots) < frame_length <= 65536 }

templates:
    imports: from gnuradio import fdsic
    make: |-
        fdsic.icl_detector(
            frame_length=${frame_length},
            pilots=${pilots},
            antennas=${antennas},
            model=${model} or None,
            frame_tag=${frame_tag},
            length_tag=${length_tag})

documentation: |-
    Turns frames of QPSK pilots and data into soft bits. A transformer reads each frame's pilots and infers the channel and the noise, so gain, phase and SNR need not be known.

    Inputs: one for each antenna, at one sample a symbol. Recover timing and carrier frequency first. Any fixed gain and phase may remain, a Costas loop's 90 degree ambiguity included.

    Output: two floats for each data symbol, log(P(1) / P(0)), within +-60. Positive means 1, as GNU Radio's FEC decoders expect. The mapping is digital.constellation_qpsk()'s, most significant bit first. NaN samples give 0. The first soft bit of a frame carries the tag frame_start, whose value is the frame's offset in the input. Input tags are not passed on.

    Frame Length: pilots and data together. The pilots come first.

    Pilots: the known symbols, all of one magnitude and sent at the data's power, or a number N for fdsic_core.qpsk.pilot_sequence(N). The shipped model takes 1 to 64.

    Frame Tag: the key of the tag on a frame's first pilot, such as corr_est from a Correlation Estimator with a marking delay of 1. A frame that the next tag cuts short is dropped. If empty, frames run back to back from the first sample.

    Length Tag: if given, each frame's first soft bit carries this tag with the number of soft bits, for tagged-stream decoders.

    Antennas: must be the number that the model was trained for.

    Model: a detector model from fdsic-train export. If empty, the shipped one for one antenna.

file_format: 1
