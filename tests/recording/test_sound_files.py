"""Sound files that are whole, cut short or never closed."""

import numpy as np
import pytest
import scipy.io.wavfile
import soundfile

from reading import samples_in
from unsmear import UnsmearError, read

RNG = np.random.default_rng(0)
SOUND = (8000 * np.sin(np.arange(30_000) / 9) + RNG.integers(-500, 500, 30_000)).astype("i2")


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.wav", {"subtype": "PCM_24", "endian": "BIG"}, 0),
        ("a.wav", {"format": "RF64"}, 0),
        ("a.w64", {}, 0),
        ("a.flac", {}, 0),
        ("a.ogg", {}, 0.05),
    ],
)
def test_sound_is_read_whole_or_refused_as_truncated(tmp_path, name, options, tolerance):
    soundfile.write(path := tmp_path / name, SOUND, 48_000, **options)
    assert read(path).sample_rate == 48_000
    np.testing.assert_allclose(samples_in(path), SOUND / 2**15, atol=tolerance)
    path.write_bytes(path.read_bytes()[:-600])
    with pytest.raises(UnsmearError, match="truncated"):
        read(path)


@pytest.mark.parametrize("name", ["a.wav", "a.rf64", "a.w64"])
def test_sound_that_was_never_closed(tmp_path, name):
    with soundfile.SoundFile(tmp_path / name, "w", 48_000, 1) as recorder:
        recorder.write(SOUND)
        assert np.array_equal(samples_in(tmp_path / name) * 2**15, SOUND)


def wav_with_length(path, stated):
    scipy.io.wavfile.write(path, 48_000, SOUND)
    with path.open("r+b") as file:
        for place, length in ((4, min(stated + 36, 2**32 - 1)), (40, stated)):
            file.seek(place)
            file.write(length.to_bytes(4, "little"))


@pytest.mark.parametrize("stated", [0, 2000, 0x7FFF_F000, 0xFFFF_FFFF])
def test_a_wav_whose_length_was_left_unwritten(tmp_path, stated):
    wav_with_length(tmp_path / "a.wav", stated)
    assert np.array_equal(samples_in(tmp_path / "a.wav") * 2**15, SOUND)


@pytest.mark.parametrize("silence", [0, 2**32], ids=["short", "past 4 GiB"])
def test_a_wav_ends_where_its_next_chunk_begins(tmp_path, silence):
    wav_with_length(path := tmp_path / "a.wav", SOUND.nbytes)
    with path.open("r+b") as file:
        file.seek(44 + silence)  # a hole, which takes no room on disk
        file.write(SOUND.tobytes() + b"auxi\4\0\0\0none")
    samples = read(path).samples
    assert len(samples) == silence // 2 + len(SOUND)
    assert np.array_equal(samples[-len(SOUND) :] * 2**15, SOUND)
