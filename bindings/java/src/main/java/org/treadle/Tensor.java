package org.treadle;

import java.lang.reflect.Array;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ReadOnlyBufferException;
import java.nio.ShortBuffer;
import java.util.List;
import java.util.Objects;
import java.util.function.IntFunction;
import java.util.function.LongFunction;

/**
 * An array of any rank, on a device.
 *
 * <p>Each {@code fromBlob} copies its data, in row-major order, to a new tensor on the CPU. Of a buffer it takes the
 * elements from the position to the limit, in the buffer's byte order, and leaves the position where it was.
 *
 * <p>Each {@code getDataAs...Array} waits for pending work, and copies the elements from any device, in row-major
 * order. It converts them to the array's type as Python's {@code to(dtype)} does.
 */
public final class Tensor implements AutoCloseable {
  /** The native memory of a tensor beside its elements, rounded up. */
  private static final long OVERHEAD = 1024;
  private static final int LONGEST_ARRAY = Integer.MAX_VALUE - 8;

  private final Handle handle;

  Tensor(long address) {
    handle = new Handle("tensor", address, OVERHEAD + Native.tensorBytes(address), Native::tensorFree);
  }

  public static Tensor fromBlob(float[] data, long[] shape) { return of(data, DType.FLOAT32, shape); }

  public static Tensor fromBlob(double[] data, long[] shape) { return of(data, DType.FLOAT64, shape); }

  public static Tensor fromBlob(long[] data, long[] shape) { return of(data, DType.INT64, shape); }

  public static Tensor fromBlob(int[] data, long[] shape) { return of(data, DType.INT32, shape); }

  public static Tensor fromBlob(short[] data, long[] shape) { return of(data, DType.INT16, shape); }

  public static Tensor fromBlob(boolean[] data, long[] shape) { return of(data, DType.BOOL, shape); }

  /** Of {@link DType#INT8}. */
  public static Tensor fromBlob(byte[] data, long[] shape) { return of(data, DType.INT8, shape); }

  /** Of {@link DType#UINT8}, such as an image's pixels. */
  public static Tensor fromBlobUnsigned(byte[] data, long[] shape) { return of(data, DType.UINT8, shape); }

  public static Tensor fromBlob(FloatBuffer data, long[] shape) {
    return of(Buffers.elementsOf(data), DType.FLOAT32, shape);
  }

  public static Tensor fromBlob(DoubleBuffer data, long[] shape) {
    return of(Buffers.elementsOf(data), DType.FLOAT64, shape);
  }

  public static Tensor fromBlob(LongBuffer data, long[] shape) {
    return of(Buffers.elementsOf(data), DType.INT64, shape);
  }

  public static Tensor fromBlob(IntBuffer data, long[] shape) {
    return of(Buffers.elementsOf(data), DType.INT32, shape);
  }

  public static Tensor fromBlob(ShortBuffer data, long[] shape) {
    return of(Buffers.elementsOf(data), DType.INT16, shape);
  }

  /** Of {@link DType#INT8}. */
  public static Tensor fromBlob(ByteBuffer data, long[] shape) { return fromBlob(data, shape, DType.INT8); }

  /** Of {@link DType#UINT8}. */
  public static Tensor fromBlobUnsigned(ByteBuffer data, long[] shape) { return fromBlob(data, shape, DType.UINT8); }

  /** Of any dtype. Mind that a new {@code ByteBuffer} is big-endian. */
  public static Tensor fromBlob(ByteBuffer data, long[] shape, DType dtype) {
    return of(Buffers.bytesOf(data, dtype), 1, dtype, shape);
  }

  public float[] getDataAsFloatArray() { return read(DType.FLOAT32, float[] ::new); }

  public double[] getDataAsDoubleArray() { return read(DType.FLOAT64, double[] ::new); }

  public long[] getDataAsLongArray() { return read(DType.INT64, long[] ::new); }

  public int[] getDataAsIntArray() { return read(DType.INT32, int[] ::new); }

  public short[] getDataAsShortArray() { return read(DType.INT16, short[] ::new); }

  /** The values 128 to 255 of a {@link DType#UINT8} tensor come as negative bytes. */
  public byte[] getDataAsByteArray() { return read(DType.INT8, byte[] ::new); }

  public boolean[] getDataAsBooleanArray() { return read(DType.BOOL, boolean[] ::new); }

  /** Writes the elements, in their own dtype and the buffer's byte order, at its position, and moves that past them. */
  public void copyTo(ByteBuffer destination) {
    DType dtype = dtype();
    long bytes = numel() * dtype.size();
    if (destination.isReadOnly())
      throw new ReadOnlyBufferException();
    if (bytes > destination.remaining())
      throw new IllegalArgumentException(
          "the tensor has " + bytes + " bytes, but the buffer has room for " + destination.remaining());
    ByteBuffer place = destination.slice(destination.position(), (int) bytes);
    if (Buffers.isNative(place, destination.order())) {
      readInto(place, dtype, bytes);
    } else {
      place.put(Buffers.reorder(readInto(new byte[(int) bytes], dtype, bytes), destination.order(), dtype));
    }
    destination.position(destination.position() + (int) bytes);
  }

  public long[] shape() { return use(Native::tensorShape); }

  public long numel() { return use(Native::tensorNumel); }

  public DType dtype() { return DType.of(use(Native::tensorDType)); }

  public Device device() { return new Device(use(Native::tensorDevice)); }

  /** The same values on a device such as "cuda". The result is closed separately. */
  public Tensor to(String device) { return new Tensor(use(tensor -> Native.tensorTo(tensor, Native.encode(device)))); }

  public Tensor to(Device device) { return to(device.toString()); }

  /** The text that Python prints for the tensor. */
  @Override
  public String toString() {
    try {
      return Native.decode(use(Native::tensorToString));
    } catch (IllegalStateException closed) {
      return "a closed tensor";
    }
  }

  @Override
  public void close() {
    handle.close();
  }

  Handle.Pin pin() { return handle.pin(); }

  static Tensor only(List<Tensor> results, String source, String remedy) {
    if (results.size() == 1)
      return results.get(0);
    results.stream().filter(Objects::nonNull).forEach(Tensor::close);
    throw new IllegalArgumentException(source + " gives " + results.size() + " results, not one; " + remedy);
  }

  private <T> T use(LongFunction<T> action) {
    try (Handle.Pin pin = pin()) {
      return action.apply(pin.address);
    }
  }

  private <T> T read(DType dtype, IntFunction<T> newArray) {
    if (dtype().isComplex())
      throw new IllegalStateException("no array holds complex numbers; use copyTo()");
    long count = numel();
    if (count > LONGEST_ARRAY)
      throw new IllegalStateException("no array holds " + count + " elements");
    return readInto(newArray.apply((int) count), dtype, count * dtype.size());
  }

  /** {@code data} is an array or a direct buffer, of exactly {@code bytes}. */
  private <T> T readInto(T data, DType dtype, long bytes) {
    try (Handle.Pin pin = pin()) {
      Native.tensorRead(pin.address, dtype.ordinal(), data, data instanceof Buffer, bytes);
    }
    return data;
  }

  private static Tensor of(Object data, DType dtype, long[] shape) { return of(data, dtype.size(), dtype, shape); }

  /** {@code data} is an array, or all of a direct buffer, with items of {@code itemSize} bytes. */
  private static Tensor of(Object data, int itemSize, DType dtype, long[] shape) {
    Objects.requireNonNull(data, "data");
    Objects.requireNonNull(shape, "shape");
    long items = data instanceof Buffer buffer ? buffer.capacity() : Array.getLength(data);
    return new Tensor(Native.tensorCreate(data, data instanceof Buffer, items * itemSize, dtype.ordinal(), shape));
  }
}
