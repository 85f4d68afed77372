from treadle import Tensor as _Tensor
from treadle.nn.init import _calculate_fan_in_and_fan_out


def _calculate_correct_fan(tensor: _Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise ValueError(f"`mode` must be 'fan_in' or 'fan_out', not {mode!r}")
    return fans[mode.lower()]
