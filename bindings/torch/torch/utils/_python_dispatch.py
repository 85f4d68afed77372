def is_traceable_wrapper_subclass(t: object) -> bool:
    """No tensor here is one: they need `__torch_dispatch__`."""
    return False
