"""Treadle under PyTorch's name, so that libraries written for PyTorch run on it. See docs/libraries.md."""

try:
    import treadle as _treadle
except ModuleNotFoundError as error:
    if error.name != "treadle":
        raise
    raise ImportError(
        "This `torch` is Treadle's facade, but Treadle is not installed for this Python. Install Treadle, or uninstall "
        "this `torch` (or take it off PYTHONPATH) to use PyTorch."
    ) from None

from torch import _extensions, _importer

_importer.install(globals())
_extensions.install()

from torch import _checks, _foreach  # noqa: E402
from torch.torch_version import __version__ as __version__  # noqa: E402

globals().update(_checks.FUNCTIONS | _foreach.FUNCTIONS)
# Libraries that must not import PyTorch recognise a tensor by the name of its type.
_treadle.Tensor.__module__ = "torch"


def save(*args, **kwargs):  # type: ignore[no-untyped-def]
    """Writes a file that PyTorch reads. See `torch.serialization.save`."""
    from torch import serialization

    return serialization.save(*args, **kwargs)
