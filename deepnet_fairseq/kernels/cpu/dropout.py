"""`noise.apply_dropout` in one pass, with no mask to keep."""

from torch import Tensor

from ..noise import USE_STRIDE
from .autograd import Result
from .library import call, is_bfloat16


def drop(noise: Tensor, use: int, x: Tensor) -> Result:
    def dropped(x: Tensor) -> Tensor:
        y, first_index = x.new_empty(x.shape), use * USE_STRIDE
        call("dropout", "drop", is_bfloat16(x), x.contiguous(), x.numel(), noise, first_index, y)
        return y

    return dropped(x), dropped
