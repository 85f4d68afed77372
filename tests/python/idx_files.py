"""Writes IDX files for the tests."""

import struct

TYPE_CODES = {"uint8": 0x08, "int8": 0x09, "int16": 0x0B, "int32": 0x0C, "float32": 0x0D, "float64": 0x0E}


def idx_header(shape, dtype="uint8"):
    return struct.pack(f">HBB{len(shape)}I", 0, TYPE_CODES[dtype], len(shape), *shape)


def idx_bytes(array):
    return idx_header(array.shape, array.dtype.name) + array.astype(array.dtype.newbyteorder(">")).tobytes()
