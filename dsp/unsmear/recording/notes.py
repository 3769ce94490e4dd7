"""What a user should know about how a recording was read."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from unsmear.recording.preparation import Prepared
from unsmear.recording.rate_check import CLOCK_RANGE
from unsmear.recording.slips import Follower, Slip
from unsmear.training.division import Sent

_SLIPS_NAMED = 3
_FEW_BINARY = 48  # symbols: three for each of the usual 16 taps
_FEW_MULTILEVEL = 384  # six for each window of three PAM-4 symbols, from which a trellis learns distortion


def observations(job: Prepared, followers: Sequence[Follower], plain_symbols: int) -> Iterator[str]:
    """A sentence or two for each thing that was not as usual."""
    if job.receiver and job.receiver.front_end.ratio > 1 and job.clock_offset is None:
        yield f"No clock was seen within {1e6 * CLOCK_RANGE:,.0f} ppm of the symbol rate, so that was used as given."
    if job.stated_dispersion and job.stated_dispersion != job.given.dispersion:
        yield f"The signal shows a dispersion of {job.given.dispersion:,.0f} ps/nm, which was used for the one given."
    if job.rate_doubt:
        yield f"The rates may be wrong, and the decisions with them. {job.rate_doubt}"
    if not job.sent and job.settings.inputs > job.settings.outputs == 1:
        yield "One stream was decoded from all the inputs. If several were sent, give their number as outputs."
    if job.is_blind and not job.training and not (job.given.initial_taps or job.loaded):
        yield "The blind start never locked. Unless the bursts are just short, check the modulation and the rates."
    if count := len(job.mended_at):
        where = f"{count:,} place{'s' * (count > 1)}, first at symbol {job.mended_at[0]:,}"
        yield f"Samples had been dropped or added in {where}. The later ones were moved back into step."
    each = [list(_of_the_reference(sent, own)) for sent, own in zip_longest(job.sent, followers)]
    for output, notes in enumerate(each):
        for note in notes:
            if not all(note in others for others in each):
                yield f"Output {output}: {note}"
            elif not output:
                yield note
    if plain_symbols:
        yield f"{plain_symbols:,} decisions are a plain slicer's, where the equalizer did not help."


def _of_the_reference(sent: Sent, follower: Follower | None) -> Iterator[str]:
    found, convention, constellation = sent.found, sent.pattern.convention, sent.pattern.constellation
    if convention:
        yield f"The reference was sent in {convention.name}. Decisions, LLRs and errors are in its bits."
    if convention and not convention.feedback and not constellation.is_complex and not sent.pattern.endless:
        yield "If its numbers are levels that stand for Gray-coded bits, pass levels as its kind."
    few = _FEW_BINARY if len(constellation) == 2 else _FEW_MULTILEVEL
    if sent.training and sent.training.distinct < few and found.is_loop and not sent.has_pilots:
        yield f"Only {sent.training.distinct} different symbols train, so a longer pattern may give fewer errors."
    if found.mirrored:
        yield (
            "Q is inverted against the reference: the spectrum is mirrored, or the labels are those of MATLAB's qammod "
            "or GNU Radio's QPSK."
        )
    if sent.cut_off and sent.others is not None:
        yield f"{len(sent.cut_off[0]):,} symbols at each end are not scored: dispersion spreads them beyond it."
    changes = follower.slips if follower else []
    slips, turns = [slip for slip in changes if slip.shift], [slip for slip in changes if not slip.shift]
    if turns and follower and (upright := follower.scores[-1].rate()):
        yield (
            f"The receiver's phase slipped: {_listed(turns)}. The decisions stay turned, and are counted so. "
            f"Without such turns the BER would be {upright.ber:.3g} ({upright.bit_errors:,} in {upright.bits:,} bits)."
        )
    if slips:
        yield f"The reference was aligned again after {len(slips):,} slip{'s' * (len(slips) > 1)}: {_listed(slips)}."
    elif (undetected := len(found.known) - len(found.present)) > sum(map(len, sent.cut_off)):
        effect = "so their decisions are unsafe" if sent.has_pilots else "and are scored all the same"
        yield f"{undetected:,} symbols of the reference cannot be detected, {effect}."


def _listed(slips: Sequence[Slip]) -> str:
    return "; ".join(map(_described, slips[:_SLIPS_NAMED])) + "; and so on" * (len(slips) > _SLIPS_NAMED)


def _described(slip: Slip) -> str:
    count = f"{abs(slip.shift):,} symbol{'s' * (abs(slip.shift) > 1)} {'added' if slip.shift > 0 else 'lost'}"
    changes = [count] * bool(slip.shift) + [f"a turn of {360 * slip.turn:.0f} degrees"] * bool(slip.turn)
    return f"{' and '.join(changes)} at {slip.symbol:,}"
