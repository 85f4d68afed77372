"""Intel's GPUs, which scripts ask about and Treadle does not support."""

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """There is no device to seed."""


manual_seed_all = manual_seed


def empty_cache() -> None:
    """There is no cache."""
