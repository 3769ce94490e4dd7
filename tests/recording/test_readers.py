"""Every reader, on files that other libraries wrote."""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import sigmf

from reading import samples_in
from unsmear import UnsmearError
from unsmear.files.readers import read

RNG = np.random.default_rng(0)
VOLTS = RNG.standard_normal(40).round(4)
COUNTS = RNG.integers(-100, 100, 40)
IQ = COUNTS + 1j * COUNTS[::-1]
LOGO = Path(__file__).parents[3] / "shared/data/sigmf-logo/sigmf_logo.sigmf-meta"


def interleaved(dtype, middle=0):
    return (np.column_stack([IQ.real, IQ.imag]) + middle).astype(dtype)


@pytest.mark.parametrize(
    ("name", "datatype", "stored", "wanted"),
    [
        ("a.bin", "ri8", COUNTS.astype("i1"), COUNTS),
        ("a.dat", "ri16_be", COUNTS.astype(">i2"), COUNTS),
        ("a", "rf64_le", VOLTS, VOLTS),
        ("a.bin", "ci16_le", interleaved("<i2"), IQ),
        ("a.cu8", None, interleaved("u1", 128), IQ + 0.5 + 0.5j),
        ("a.cfile", None, IQ.astype("<c8"), IQ),
    ],
)
def test_raw(tmp_path, name, datatype, stored, wanted):
    stored.tofile(tmp_path / name)
    assert np.array_equal(samples_in(tmp_path / name, datatype=datatype), wanted)


def write_sigmf(folder):
    interleaved("<i2").tofile(folder / "a.sigmf-data")
    info = {"core:datatype": "ci16_le", "core:sample_rate": 2e6}
    recording = sigmf.SigMFFile(data_file=folder / "a.sigmf-data", global_info=info)
    recording.add_capture(0)
    recording.tofile(folder / "a.sigmf-meta")
    recording.archive(folder / "b.sigmf")
    recording.archive(folder / "c.sigmf.gz")


@pytest.mark.parametrize("name", ["a.sigmf-meta", "a.sigmf-data", "b.sigmf", "c.sigmf.gz"])
def test_sigmf(tmp_path, name):
    write_sigmf(tmp_path)
    assert np.array_equal(samples_in(tmp_path / name), IQ)
    assert read(tmp_path / name).sample_rate == 2e6


def test_sigmf_that_is_cut_short_or_incomplete(tmp_path):
    write_sigmf(tmp_path)
    data, meta = tmp_path / "a.sigmf-data", tmp_path / "a.sigmf-meta"
    data.write_bytes(data.read_bytes()[:80])
    with pytest.raises(UnsmearError, match=r"truncated.*hash"):
        read(meta)
    meta.write_text(json.dumps({"global": {"core:datatype": "ci16_le"}, "captures": [], "annotations": []}))
    data.unlink()
    with pytest.raises(UnsmearError, match="sigmf-data file is missing"):
        read(meta)


@pytest.mark.skipif(not LOGO.exists(), reason="SigMF's example recording is not beside the checkout")
def test_sigmf_channels_are_not_taken_for_i_and_q():
    with pytest.raises(UnsmearError, match="2 columns: pass column"):
        read(LOGO)
    stored = np.fromfile(LOGO.with_suffix(".sigmf-data"), "<i2")
    assert np.array_equal(samples_in(LOGO, column=1), stored[1::2])


def test_wav_is_mono_or_i_and_q(tmp_path):
    scipy.io.wavfile.write(tmp_path / "mono.wav", 48_000, COUNTS.astype("i2"))
    scipy.io.wavfile.write(tmp_path / "iq.WAV", 48_000, interleaved("i2"))
    assert read(tmp_path / "mono.wav").sample_rate == 48_000
    assert np.array_equal(samples_in(tmp_path / "mono.wav") * 2**15, COUNTS)
    assert np.array_equal(samples_in(tmp_path / "iq.WAV") * 2**15, IQ)
    assert np.array_equal(samples_in(tmp_path / "iq.WAV", column=1) * 2**15, IQ.imag)


@pytest.mark.parametrize("stored", [IQ, IQ[None], IQ[:, None], np.stack([np.arange(40), IQ])])
def test_npy_in_any_orientation(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    assert np.array_equal(samples_in(tmp_path / "a.npy"), IQ)


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_the_one_sensible_variable_is_taken_and_several_are_listed(tmp_path, name):
    save = scipy.io.savemat if name == "a.mat" else lambda path, variables: np.savez(path, **variables)
    save(tmp_path / name, {"t": np.arange(40) / 8e3, "rx": IQ, "Fs": 8e3, "note": "hello"})
    assert np.array_equal(samples_in(tmp_path / name), IQ)
    assert read(tmp_path / name).sample_rate == 8e3
    save(tmp_path / name, {"rx": IQ, "tx": VOLTS})
    with pytest.raises(UnsmearError, match="pass variable as one of rx, tx"):
        read(tmp_path / name)
    assert np.array_equal(samples_in(tmp_path / name, variable="tx"), VOLTS)


def test_matlab_struct(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"Channel_1": {"Data": VOLTS, "XInc": 1e-9}})
    assert np.array_equal(samples_in(tmp_path / "a.mat"), VOLTS)


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="h5py has no wheel for this Python")
def test_matlab_7_3(tmp_path):
    import h5py

    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["rx"] = np.rec.fromarrays([IQ.real[None], IQ.imag[None]], names="real,imag")
        file["note"] = np.arange(40, dtype="u2") % 7
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert np.array_equal(samples_in(tmp_path / "a.mat"), IQ)


def rows(form, joiner="\n"):
    return joiner.join(form.format(t=n * 1e-9, n=n, v=v) for n, v in enumerate(VOLTS))


TEXTS = {
    "bare": rows("{v}"),
    "one row": rows("{v}", ","),
    "spaces": "# time volts\n" + rows("  {t:.3e}   {v}"),
    "scope": "Model,MSO64\nSample Interval,1e-9\n\nTIME,CH1\n" + rows("{t:.3e},{v}") + "\nEnd of data\n",
    "units": "x-axis,1\nsecond,Volt\n" + rows("{t:+.3E},{v:+.4E},"),
    "settings beside": "Record Length,40,," + rows("{t:.3e},{v}", "\n,,,"),
    "german": "\ufeffMessung 3;\r\nZeit;Spannung\r\n" + rows("{t:.3e};{v}", "\r\n;\r\n").replace(".", ","),
    "german column": "Spannung\n" + rows("{v}").replace(".", ","),
    "quoted commas": "n,v\n" + rows('{n},"{v}"').replace(".", ","),
    "tabs and empty rows": "\n\nn\tv\n" + rows("{n}\t{v}", "\n\n") + "\n\t\n",
    "pandas": ",0\n" + rows("{n},{v}"),
    "numbered heading": "Channel 1\n" + rows("{v}") + "\nMean 0.02\n",
    "dated": "2024-01-01\n" + rows("{v}"),
    "time stamps": "when,v\n" + rows("2024-01-01 12:00:{n:02},{v}"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_as_it_is_really_written(tmp_path, form):
    (tmp_path / "a.csv").write_bytes(TEXTS[form].encode())
    assert np.array_equal(samples_in(tmp_path / "a.csv"), VOLTS)


@pytest.mark.parametrize(
    ("text", "rate"), [(TEXTS["scope"], 1e9), ("Time (µs),V\n" + rows("{n},{v}"), 1e6), (TEXTS["pandas"], None)]
)
def test_a_time_column_gives_the_rate(tmp_path, text, rate):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert read(tmp_path / "a.txt").sample_rate == pytest.approx(rate)


def test_text_columns(tmp_path):
    path, pairs = tmp_path / "a.csv", "\n".join(f"{z.real},{z.imag}" for z in IQ)
    path.write_text("I,Q\n" + pairs)
    assert np.array_equal(samples_in(path), IQ)
    path.write_text("\n".join(f"{z.real}{z.imag:+}i" for z in IQ))
    assert np.array_equal(samples_in(path), IQ)
    path.write_text("CH1,CH2\n" + pairs)
    with pytest.raises(UnsmearError, match="pass column as one of CH1, CH2"):
        read(path)
    assert np.array_equal(samples_in(path, column="ch2"), IQ.imag)
    assert np.array_equal(samples_in(path, column="CH1,CH2"), IQ)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("I,Q", "{v},"),
        ("I,Q", "{v}"),
        ("re im", "{v}"),
        ("t;rx_I;rx_Q", "{t:.3e};;{v}"),
        ("I,Q", "{v},nan"),
        ("I,Q", '{v},""'),
    ],
)
def test_half_of_a_complex_signal_is_not_taken_for_a_real_one(tmp_path, heading, row):
    (path := tmp_path / "a.csv").write_text(f"Bench 3\n{heading}\n{rows(row)}")
    with pytest.raises(UnsmearError, match=r"is empty\. For a real signal: pass column") as asked:
        read(path)
    assert np.array_equal(samples_in(path, column=asked.value.choices[0]), VOLTS)


def test_nor_is_one_variable_whose_partner_is_empty(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"I": VOLTS, "Q": []})
    with pytest.raises(UnsmearError, match="Q is empty"):
        read(tmp_path / "a.mat")


@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_i_and_q_keep_any_scale(tmp_path, scale):
    np.savetxt(tmp_path / "a.csv", interleaved(float) * scale, delimiter=",", header="I,Q")
    assert np.array_equal(samples_in(tmp_path / "a.csv"), IQ * scale)


def test_a_string_of_bits(tmp_path):
    (tmp_path / "a.txt").write_text("0011" * 16 + "\n" + "01\n")
    assert samples_in(tmp_path / "a.txt").tolist() == [0, 0, 1, 1] * 16 + [0, 1]


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.npy", b"", {}, "empty"),
        ("a.csv", b"time,volts\n", {}, "no rows of numbers"),
        ("a.csv", rows("{n},{v}").replace("\n9,", "\n9,x").encode(), {}, "line 10 "),
        ("a.csv", (rows("{n},{v}") + "\n40").encode(), {}, "line 41 "),
        ("a.csv", rows("{v}").encode("utf-16"), {}, "not UTF-8"),
        ("a.csv", b"1;1,234\n2;987\n3;2,500\n", {}, "decimals or thousands"),
        ("a.csv", b"1;1.234\n2;987\n3;2.500\n", {}, "decimals or thousands"),
        ("a.csv", b"v\n3\n1\n#DIV/0!\n2\n", {}, "line 4 "),
        ("a.csv", b"v\nn/a\n1\n3\n2\n", {}, "line 2 "),
        ("a.csv", b'v\n1\n""\n3\n2\n', {}, "line 3 "),
        ("a.csv", b'""\n1\n3\n2\n', {}, "line 1 "),
        ("a.csv", b'I,Q\n1,2\n"",""\n3,2\n2,1\n', {}, "line 3 "),
        ("a.csv", b"about 0.5\n1.5\n0.5\n2.5\n", {}, "line 1 "),
        ("a.csv", b"v\nmaybe 2\n\n1\n3\n2\n", {}, "line 2 "),
        ("a.csv", b"1.5\n0.5\n2.5\nabout 0.5\n", {}, "line 4 "),
        ("a.csv", rows("{t:.3e} s,{v}").encode(), {}, "line 1 .*no unit"),
        ("a.mat", b"# Created by Octave 9\n# name: x\n", {}, "Octave's text format"),
        ("a.csv", b"I,Q\n,4\n1,2\n3,1\n", {}, "line 2 "),
        ("a.csv", b"987\n1 234\n12\n7\n", {}, "line 2 "),
        ("a.csv", rows("{t},").encode(), {}, "only times"),
        ("a.csv", b"1\n2\n", {"datatype": "ri8"}, "states its own"),
        ("a.bin", bytes(range(256)), {}, "pass datatype"),
        ("a.bin", bytes(7), {"datatype": "ri16_le"}, "truncated, or another datatype"),
        ("a.bin", bytes(8), {"datatype": "int16"}, "no SigMF datatype"),
        ("a.bin", RNG.bytes(4000), {"datatype": "rf32_le"}, "not its datatype"),
        ("a.bin", b"RIFF" + bytes(60), {"datatype": "ri8"}, "starts like a .wav"),
        *[(f"a.{kind}", b"1,2,3\n" * 50, {}, f"not a .{kind} file") for kind in ("wav", "npy", "npz", "mat", "sigmf")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, name, content, options, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnsmearError, match=f"{name}: .*{cause}"):
        read(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.npz", np.savez),
        ("a.mat", lambda path, values: scipy.io.savemat(path, {"x": values})),
        ("a.wav", lambda path, values: scipy.io.wavfile.write(path, 8000, values)),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, name, save):
    save(path := tmp_path / name, np.tile(VOLTS, 20))
    path.write_bytes(path.read_bytes()[:-800])
    with pytest.raises(UnsmearError, match="truncated"):
        read(path)


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([print] * 20))
    with pytest.raises(UnsmearError, match="never unpickled"):
        read(tmp_path / "a.npz")


def test_a_dict_beside_the_samples_is_left_unread(tmp_path):
    np.savez(tmp_path / "a.npz", x=VOLTS, settings={"gain": 3}, fs=5.0)
    assert np.array_equal(samples_in(tmp_path / "a.npz"), VOLTS)
    assert read(tmp_path / "a.npz").sample_rate == 5


def test_npy_of_records(tmp_path):
    np.save(tmp_path / "a.npy", np.rec.fromarrays([np.arange(40), IQ.imag, IQ.real], names="t_ms,im,re"))
    assert np.array_equal(samples_in(tmp_path / "a.npy"), IQ)
    assert read(tmp_path / "a.npy").sample_rate == pytest.approx(1e3)


@pytest.mark.parametrize(("i", "q", "variable"), [("I", "Q", None), ("rx_re", "rx_im", None), ("a", "b", "a,b")])
def test_i_and_q_as_two_variables(tmp_path, i, q, variable):
    scipy.io.savemat(tmp_path / "a.mat", {q: IQ.imag, i: IQ.real[:, None]})
    assert np.array_equal(samples_in(tmp_path / "a.mat", variable=variable), IQ)


@pytest.mark.parametrize(
    ("variables", "variable", "rate"),
    [
        ({"Channel_1": {"Data": VOLTS, "XInc": 1e-9, "XOrg": 0.0}}, None, 1e9),
        ({"rx": VOLTS, "setup": {"SampleRate": 8e3}}, None, 8e3),
        ({"tx": {"x": COUNTS, "fs": 1e3}, "rx": {"x": VOLTS, "fs": 4e3}}, "rx.x", 4e3),
        ({"tx": {"x": COUNTS, "fs": 1e3}, "rx": {"x": VOLTS}}, "rx.x", None),
        ({"t": np.arange(40) * 1e-9, "v": VOLTS}, None, 1e9),
        ({"time_us": np.arange(40), "v": VOLTS}, None, 1e6),
        ({"t": np.arange(20) * 1e-9, "v": VOLTS}, None, None),
        ({"frequency": np.arange(40) * 0.5, "v": VOLTS}, None, None),
        ({"fs": 1e9, "dt": 1e-6, "v": VOLTS}, None, None),
    ],
)
def test_the_rate_is_the_one_stated_for_this_signal(tmp_path, variables, variable, rate):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    assert read(tmp_path / "a.mat", variable=variable).sample_rate == pytest.approx(rate)


@pytest.mark.parametrize(
    ("above", "row", "rate"),
    [
        ("X,CH1,Start,Increment,\nSequence,Volt,-5e-08,1e-09", "{n},{v},", 1e9),
        ("X;CH1;Start;Increment\nSequence;Volt;-5e-08;1e-09", "{n};{v}", 1e9),
        ("Points:,40\nXInc:,2.5e-10\nData:", "{v}", 4e9),
        ("CH1(V),t0 =-5e-7, tInc = 2e-9,", "{v},,", 5e8),
        ("# fs = 8000", "{v}", 8e3),
        ("Sample Rate,5,GSa/s\nvolts", "{v}", None),
        ("Sample Rate,5e9\nTime,CH1", "{t:.3e},{v}", 1e9),
        ("Time (usec),CH1", "{n}.5,{v}", 1e6),
        ("Time,CH1\n(ms),(mV)", "{n}.5,{v}", 1e3),
        ("Time (ns)  CH1 (V)", "{n}.5 {v}", 1e9),
        ("Timebase,10 ns/div\nTime,CH1", "{t:.3e},{v}", 1e9),
        ("Time (UI),CH1", "{n}.5,{v}", None),
        ("Time,CH1\nticks,V", "{n}.5,{v}", None),
        ("Time (µs),CH1", "{n}.5,{v}", None),
        ("Time µs,CH1", "{n}.5,{v}", None),
        ("# times in ns, then volts", "{n}.5 {v}", None),
    ],
)
def test_a_rate_in_text_is_used_only_where_its_unit_is_sure(tmp_path, above, row, rate):
    (tmp_path / "a.csv").write_text(f"{above}\n{rows(row)}", encoding="cp1252")
    assert np.array_equal(samples_in(tmp_path / "a.csv"), VOLTS)
    assert read(tmp_path / "a.csv").sample_rate == pytest.approx(rate)


def test_sigmf_annotations_count_from_its_offset(tmp_path):
    write_sigmf(tmp_path)
    meta = json.loads((path := tmp_path / "a.sigmf-meta").read_text())
    meta["global"]["core:offset"] = meta["captures"][0]["core:sample_start"] = 1000
    meta["annotations"] = [{"core:sample_start": 1030, "core:sample_count": 10}]
    path.write_text(json.dumps(meta))
    assert np.array_equal(samples_in(path), IQ)
    meta["annotations"][0]["core:sample_count"] = 11
    path.write_text(json.dumps(meta))
    with pytest.raises(UnsmearError, match="truncated"):
        read(path)


def test_a_sigmf_archive_of_two_recordings_is_refused(tmp_path):
    write_sigmf(tmp_path)
    with tarfile.open(tmp_path / "two.sigmf", "w") as archive:
        for name in ("x.sigmf-data", "x.sigmf-meta", "y.sigmf-data", "y.sigmf-meta"):
            archive.add(tmp_path / f"a{name[1:]}", name)
    with pytest.raises(UnsmearError, match=r"2 recordings.*x.sigmf-meta, y.sigmf-meta"):
        read(tmp_path / "two.sigmf")


@pytest.mark.parametrize("rows", [7, -1, np.s_[::2], np.s_[90:3:-4], np.s_[5:5], np.s_[3:9:-1], np.s_[-500:500]])
def test_samples_are_indexed_like_an_array(tmp_path, rows):
    values = np.random.default_rng(0).standard_normal(100)
    np.save(tmp_path / "x.npy", values)
    samples = read(tmp_path / "x.npy").samples
    assert np.array_equal(samples[rows], values[rows])
    assert np.array_equal(np.asarray(samples), values)
