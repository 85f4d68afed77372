"""Signal processing. `stft` and `istft` are at the top level."""

from treadle.signal import windows

__all__ = ["windows"]
