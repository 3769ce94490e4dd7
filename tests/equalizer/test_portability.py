"""Saved equalizers keep opening, and another processor gives the same bits."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from unsmear import Equalizer, Link

SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize("file", sorted(SAVED.glob("format-*.gz")), ids=lambda file: file.name)
def test_a_saved_equalizer_goes_on(file):
    """Each file was saved after 3,000 symbols of this link, all of them known. Never write one again: add to them."""
    equalizer = Equalizer.from_bytes(gzip.decompress(file.read_bytes()))
    link = Link(snr_db=24, modulation=equalizer.settings.modulation)
    link.generate(3000)
    assert equalizer.metrics.trained_symbols == 2000
    equalizer.process(*link.generate(3000))
    assert equalizer.metrics.bits > 3900
    assert equalizer.metrics.ber < 1e-3


def test_one_whose_layer_saw_samples_goes_on_with_no_training():
    """The file has format 2, and was saved after 3,000 symbols of this link. Its own version then made 70 errors."""
    equalizer = Equalizer.from_bytes(gzip.decompress((SAVED / "distorted-2.gz").read_bytes()))
    link, before = Link(snr_db=20, distortion="folded"), equalizer.metrics.bit_errors
    link.generate(3000)
    equalizer.process(*link.generate(30_000))
    assert equalizer.metrics.trained_symbols == 2000
    assert equalizer.metrics.bit_errors - before < 100


def test_a_processor_without_vector_extensions_gives_the_same_bits(tmp_path):
    samples, labels = Link(snr_db=12, modulation="qpsk", carrier_offset=0.001).generate(6000)
    np.savez(tmp_path / "link.npz", samples=samples, reference=labels)
    program = (
        "import numpy, unsmear; "
        "numpy.save('soft', unsmear.Equalizer(modulation='qpsk').process(**numpy.load('link.npz')).soft)"
    )
    plain = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=plain, check=True)
    np.testing.assert_array_equal(
        np.load(tmp_path / "soft.npy"), Equalizer(modulation="qpsk").process(samples, labels).soft
    )
