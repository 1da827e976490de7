import numpy as np
import pmt
import pytest
from fdsic_core import qpsk
from fdsic_core.detection import Detector
from fdsic_core.errors import InputError
from fdsic_core.signals.impairments import white_noise
from gnuradio import blocks, digital, fdsic, fec, gr

PILOTS = qpsk.pilot_sequence(16)


def through_channel(symbols, snr_db=12):
    noise = white_noise(np.random.default_rng(1), len(symbols)) * 10 ** (-snr_db / 20)
    return 0.01j * (symbols + noise)


def random_frames(count, length):
    bits = np.random.default_rng(0).integers(2, size=(count, 2 * (length - len(PILOTS))))
    return bits, qpsk.build_frames(bits, PILOTS)


def run(block, *antennas, marks=(), chunk=None, after=(), sink=None):
    graph, sink = gr.top_block(), sink or blocks.vector_sink_f()
    tags = [gr.python_to_tag([at, pmt.intern("start"), pmt.PMT_T, pmt.PMT_F]) for at in marks]
    for port, samples in enumerate(antennas):
        graph.connect(blocks.vector_source_c(samples.tolist(), False, 1, tags), (block, port))
    graph.connect(block, *after, sink)
    graph.run(chunk or 10_000_000)
    return np.array(sink.data()), [
        (t.offset, str(t.key), pmt.to_python(t.value)) for t in sink.tags()
    ]


def test_the_mapping_is_gnu_radios():
    points = np.array(digital.constellation_qpsk().points())
    np.testing.assert_allclose(points / abs(points), qpsk.POINTS, atol=1e-5)


@pytest.mark.parametrize(
    ("length", "count", "chunk"), [(50, 6, 7), (50, 300, None), (20000, 2, None)]
)
def test_every_whole_frame_comes_out_whatever_the_chunks(length, count, chunk):
    _, symbols = random_frames(count + 1, length)
    signal = through_channel(symbols)[:-3]
    soft, tags = run(fdsic.icl_detector(length, PILOTS, length_tag="len"), signal, chunk=chunk)
    expected = Detector(length, PILOTS).soft_bits(signal[: count * length].reshape(count, -1))
    np.testing.assert_allclose(soft, expected.ravel(), atol=0.01)
    size = expected.shape[1]
    assert sorted(tags) == [
        tag
        for n in range(count)
        for tag in [(n * size, "frame_start", n * length), (n * size, "len", size)]
    ]


def test_gnu_radios_convolutional_decoder_corrects_its_errors():
    size, count = 234, 40  # with its 6 tail bits, one codeword fills a frame's 480 bits
    message = np.random.default_rng(2).integers(2, size=size * count)
    code = (size, 7, 2, [109, 79], 0)
    encoder = fec.extended_encoder(fec.cc_encoder_make(*code, fec.CC_TERMINATED, False), None, "11")
    graph, coded = gr.top_block(), blocks.vector_sink_b()
    graph.connect(blocks.vector_source_b(message.tolist()), encoder, coded)
    graph.run()
    bits = np.array(coded.data()).reshape(count, -1)
    signal = through_channel(qpsk.build_frames(bits, PILOTS), snr_db=5.5)

    soft, _ = run(fdsic.icl_detector(256, PILOTS), signal)
    assert np.mean((soft > 0) != bits.ravel()) > 0.02
    viterbi = fec.cc_decoder.make(*code, -1, fec.CC_TERMINATED, False)
    decoder = fec.extended_decoder(viterbi, None, None, "11")
    decoded, _ = run(
        fdsic.icl_detector(256, PILOTS), signal, after=[decoder], sink=blocks.vector_sink_b()
    )
    assert len(decoded) >= size * (count - 1)
    np.testing.assert_array_equal(decoded, message[: len(decoded)])


@pytest.mark.parametrize("chunk", [13, None])
def test_tags_place_frames_and_a_frame_cut_short_is_dropped(chunk):
    bits, symbols = random_frames(4, 50)
    a, b, c, d = symbols.reshape(4, -1)
    signal = through_channel(np.concatenate([np.ones(9), a, b[:30], c, np.ones(70), d]), 25)
    block = fdsic.icl_detector(50, PILOTS, frame_tag="start")
    soft, tags = run(block, signal, marks=[9, 59, 89, 89, 209], chunk=chunk)
    np.testing.assert_array_equal(soft > 0, bits[[0, 2, 3]].ravel())
    assert [value for *_, value in tags] == [9, 89, 209]
    assert block.status() == {"frames": 3, "dropped": 1, "reason": ""}


def test_tags_closer_than_the_frame_length_are_refused_with_the_reason(caplog):
    _, symbols = random_frames(10, 50)
    block = fdsic.icl_detector(60, PILOTS, frame_tag="start")
    soft, _ = run(block, symbols, marks=range(0, 500, 50))
    assert len(soft) == 0
    assert "50 symbols apart, but frame_length is 60" in block.status()["reason"]
    assert caplog.text.count("50 symbols apart") == 1


@pytest.mark.parametrize(("length", "complains"), [(50, False), (53, True)])
def test_a_wrong_frame_length_without_tags_is_reported(length, complains):
    block = fdsic.icl_detector(length, PILOTS)
    run(block, through_channel(random_frames(100, 50)[1], 0))
    assert ("do not start with the pilots" in block.status()["reason"]) == complains


def test_four_antennas_beat_one():
    bits, symbols = random_frames(100, 36)
    noise = white_noise(np.random.default_rng(3), (4, len(symbols)))
    antennas = np.exp(0.8j * np.arange(4))[:, None] * symbols + noise
    four, _ = run(fdsic.icl_detector(36, PILOTS, 4, "detector-scattering"), *antennas)
    one, _ = run(fdsic.icl_detector(36, PILOTS), antennas[0])
    assert np.mean((four > 0) != bits.ravel()) < 0.04 < 0.14 < np.mean((one > 0) != bits.ravel())


def test_an_empty_stream_ends():
    soft, _ = run(fdsic.icl_detector(), np.zeros(0, complex))
    assert len(soft) == 0


def test_wrong_settings_are_refused_at_construction():
    with pytest.raises(InputError, match="antenna"):
        fdsic.icl_detector(antennas=2)
    with pytest.raises(InputError, match="frame_length"):
        fdsic.icl_detector(frame_length=16)


@pytest.mark.parametrize("items", [8192, 1 << 18])
def test_its_buffers_can_be_capped(items):
    bits, symbols = random_frames(200, 64)
    block = fdsic.icl_detector(64, PILOTS)
    block.set_max_output_buffer(items)
    assert len(run(block, through_channel(symbols))[0]) == bits.size


def test_misplaced_pilots_are_noticed_anywhere_in_a_batch(caplog):
    noise = white_noise(np.random.default_rng(2), 200 * 64)
    signal = np.r_[noise, through_channel(random_frames(64, 64)[1])]
    run(fdsic.icl_detector(64, PILOTS), signal)
    assert "do not start with the pilots" in caplog.text
