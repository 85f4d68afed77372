"""A library of Intel's that scripts ask about. Treadle does not use it."""


def is_available() -> bool:
    return False
