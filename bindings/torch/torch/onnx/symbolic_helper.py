from collections.abc import Callable as _Callable


def parse_args(*arg_descriptors: str) -> _Callable[[object], object]:
    """Decorates a function that only PyTorch's exporter calls."""
    return lambda function: function
