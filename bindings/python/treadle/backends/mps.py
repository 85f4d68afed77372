"""Apple's GPUs, which scripts ask about and Treadle does not support."""


def is_available() -> bool:
    return False


def is_built() -> bool:
    return False
