import contextlib as _contextlib


class TransformGetItemToIndex(_contextlib.nullcontext[None]):
    """Lets PyTorch index by a tensor under `vmap`, which Treadle does anyway."""
