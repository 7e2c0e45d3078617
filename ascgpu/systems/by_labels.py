"""The default system, which is chosen by the labels."""

from dataclasses import dataclass, fields, replace

from ascgpu.data.corpus import Corpus
from ascgpu.data.spans.marks import calls_of, overlapping_share, usual_seconds
from ascgpu.systems.base import System
from ascgpu.systems.detector import Detector
from ascgpu.systems.ensemble import Ensemble

_SHORT = 1.0  # seconds in the median span
_OVERLAPPING = 0.1  # of the spans


@dataclass(frozen=True, kw_only=True)
class ByLabels(Ensemble):
    """The detector for short or overlapping calls. Otherwise, or with any setting, the ensemble."""


def chosen_for(corpus: Corpus, system: System) -> tuple[Corpus, System]:
    """Any other system stays as it is. For spans, the corpus gets a note on the choice."""
    if not isinstance(system, ByLabels):
        return corpus, system
    ensemble = Ensemble(**{field.name: getattr(system, field.name) for field in fields(system)})
    if not (calls := calls_of(corpus)) or system != ByLabels():
        return corpus, ensemble
    seconds, share = usual_seconds(calls), overlapping_share(calls)
    # A detector learns where calls end from the time between them.
    has_background = any(c.label == corpus.settings.background_class for c in corpus.clips)
    could = has_background and corpus.settings.input == "audio" and not corpus.settings.clip_seconds
    is_cut = any(call.span and call.span.padding for call in calls)  # by a run of another system
    takes_detector = could and not is_cut and (seconds < _SHORT or share >= _OVERLAPPING)
    chosen, other = ("detector", "ensemble") if takes_detector else ("ensemble", "detector")
    note = (
        f"The {chosen} was chosen: the median span is {seconds:.2g} s, and {share:.0%} overlap "
        f"another class. system={other} is the other choice."
    )
    return replace(corpus, notes=(*corpus.notes, note)), Detector() if takes_detector else ensemble
