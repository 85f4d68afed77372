package org.treadle;

/** The type of a tensor's elements. */
public enum DType {
  // In the order of treadle.h's constants.
  BOOL(1),
  UINT8(1),
  INT8(1),
  INT16(2),
  INT32(4),
  INT64(8),
  FLOAT16(2),
  BFLOAT16(2),
  FLOAT32(4),
  FLOAT64(8),
  COMPLEX64(8),
  COMPLEX128(16),
  UINT16(2),
  UINT32(4),
  UINT64(8),
  FLOAT8_E4M3FN(1),
  FLOAT8_E5M2(1),
  FLOAT8_E4M3FNUZ(1),
  FLOAT8_E5M2FNUZ(1),
  FLOAT8_E8M0FNU(1);

  private static final DType[] ALL = values();
  private final int size;

  DType(int size) { this.size = size; }

  /** The bytes of one element. */
  public int size() { return size; }

  boolean isComplex() { return this == COMPLEX64 || this == COMPLEX128; }

  static DType of(int code) { return ALL[code]; }
}
