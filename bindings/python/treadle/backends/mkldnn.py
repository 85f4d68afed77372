"""A library of Intel's that scripts ask about. Treadle has no tensors in its layout."""


def is_available() -> bool:
    return False
