def is_compile_supported(device_type: str) -> bool:
    return False
