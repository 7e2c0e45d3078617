"""The features' settings, which load without torch, and the path from files to their frames."""

from ascgpu.features.cqcc import Cqcc
from ascgpu.features.logmel import FieldLogMel, LogMel
from ascgpu.features.mfcc import Mfcc, MfccDcase2016
from ascgpu.features.nobtc import Nobtc
from ascgpu.features.pretrained import Pretrained
from ascgpu.features.scfc import Scfc
from ascgpu.features.short_term import ShortTerm
from ascgpu.features.waveform import Waveform

__all__ = [
    "Cqcc",
    "FieldLogMel",
    "LogMel",
    "Mfcc",
    "MfccDcase2016",
    "Nobtc",
    "Pretrained",
    "Scfc",
    "ShortTerm",
    "Waveform",
]
