"""GNU Radio's linear and decision-feedback equalizers. NLMS stands in for LMS, as it is the faster of the two."""

import numpy as np
import pmt
from gnuradio import blocks, digital, gr
from harness import TRAINING_SYMBOLS, serve, timed


def flowgraph(samples, *stages):
    start = gr.tag_utils.python_to_tag((0, pmt.intern("train"), pmt.PMT_T, pmt.PMT_F))
    graph = gr.top_block()
    sink = blocks.vector_sink_c(reserve_items=len(samples))
    graph.connect(blocks.vector_source_c(samples, tags=[start]), *stages, sink)
    seconds, _ = timed(graph.run)
    return seconds, sink


def equalize(job, samples, sent):
    constellation = digital.constellation_qpsk() if np.iscomplexobj(sent) else digital.constellation_bpsk()
    modulus = abs(constellation.points()[0])
    samples = (samples * modulus).astype(np.complex64)
    training = np.concatenate([np.zeros(job.taps // 2), sent[:TRAINING_SYMBOLS] * modulus]).astype(complex).tolist()
    if job.kind == "cma":
        rule, training = digital.adaptive_algorithm_cma(constellation, 0.003 / modulus**4, modulus**2), []
    else:
        rule = digital.adaptive_algorithm_nlms(constellation, 0.05)
    if job.kind == "dfe":
        block = digital.decision_feedback_equalizer(job.taps, job.feedback_taps, 1, rule, True, training, "train")
    else:
        block = digital.linear_equalizer(job.taps, 1, rule, True, training, "train")
    if job.kind == "cma":
        block.set_taps(np.eye(job.taps, dtype=complex)[job.taps // 2].tolist())
    seconds, sink = flowgraph(samples, block)
    source_and_sink, _ = flowgraph(samples)
    return seconds - source_and_sink, sink.data()


serve(equalize)
