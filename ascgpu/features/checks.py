"""Finding the clips of a batch whose stored values cannot be sound."""

import numpy as np
import torch

from ascgpu.core.errors import BadFile
from ascgpu.core.frames import Frames, upload

_LOUDEST = 32.0  # 30 dB above full scale, which leaves room for 32-bit float recorders
_LARGEST = torch.finfo(torch.float32).max


def _fault(peak: float) -> BadFile:
    if not np.isfinite(peak):
        return BadFile("holds values that are not finite (NaN or infinity)")
    return BadFile(
        f"has samples up to ±{peak:.0f}, where full scale is ±1; if they are 16-bit values "
        "saved as floats, divide them by 32768"
    )


def clear_unsound_(clips: Frames, kind: str) -> dict[int, BadFile]:
    """Of float32 clips' bytes, end to end: what is wrong with any, which are then set to zero.

    Log-mels that are the log of zero in every band become silence.
    """
    values = clips.values.view(-1).view(torch.float32).view(len(clips.values), -1)
    limit = _LOUDEST if kind == "audio" else _LARGEST
    if (torch.stack(values.aminmax()).abs_() <= limit).all():
        return {}
    if kind == "logmel":
        values.masked_fill_(values.isneginf().all(1, keepdim=True), 0)
    by_row = values.abs().nan_to_num_(torch.inf, torch.inf).amax(1)
    lengths = upload(clips.lengths, values.device)
    peaks = torch.segment_reduce(by_row, "max", lengths=lengths, unsafe=True)
    is_unsound = (peaks > limit).repeat_interleave(lengths, output_size=len(values))
    values.masked_fill_(is_unsound[:, None], 0)
    return {clip: _fault(peak) for clip, peak in enumerate(peaks.tolist()) if peak > limit}
