"""Elementwise steps for which NumPy's CPU code is about three times as fast as torch's."""

import numpy as np
import torch
from torch import Tensor

EPSILON = 2.0**-52  # MATLAB's eps, which the reference programs add


def magnitude(values: Tensor) -> Tensor:
    return torch.from_numpy(np.abs(values.numpy())) if values.is_cpu else values.abs()


def log_(values: Tensor) -> Tensor:
    if not values.is_cpu:
        return values.log_()
    np.log(values.numpy(), out=values.numpy())
    return values
