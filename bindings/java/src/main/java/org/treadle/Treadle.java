package org.treadle;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;

/** The library's settings, and its ops by name. */
public final class Treadle {
  private Treadle() {}

  /** Such as "0.2.0". */
  public static String version() { return Native.decode(Native.version()); }

  /** The number of threads that one CPU kernel may use. A server with many threads of its own usually wants 1. */
  public static void setNumThreads(int count) { Native.setNumThreads(count); }

  public static void manualSeed(long seed) { Native.manualSeed(seed); }

  /** Ops are deferred until a result is read. This runs all that are pending, and waits for them. */
  public static void synchronize() { Native.synchronize(); }

  /** Calls an op that has one result, with positional arguments: {@code Treadle.call("argmax", scores, 1)}. */
  public static Tensor call(String op, Object... arguments) {
    return Tensor.only(call(op, Arrays.asList(arguments), Map.of()), op, "pass the arguments as a List and a Map");
  }

  /**
   * Calls any op but those that write in place, with Python's name, parameters and defaults:
   * {@code Treadle.call("topk", List.of(scores, 5), Map.of("dim", 1))}.
   *
   * <p>An argument is a {@link Tensor}, a number, a boolean, a string, a {@link DType}, a {@link Device}, null, or an
   * array of tensors, {@code long}, {@code int} or {@code double}. A result that is a number comes as a tensor.
   */
  public static List<Tensor> call(String op, List<?> arguments, Map<String, ?> keywords) {
    // A write that raced with another thread's read could crash the JVM.
    boolean fills = op.startsWith("nn.init.") && !op.equals("nn.init.calculate_gain");
    if (op.endsWith("_") || fills || Boolean.TRUE.equals(keywords.get("inplace")))
      throw new IllegalArgumentException(op + " would write in place; use the form that returns a new tensor");
    long call = Native.callCreate(Native.encode(op));
    try {
      for (Object argument : arguments) add(call, null, argument);
      keywords.forEach((keyword, argument) -> add(call, Native.encode(keyword), argument));
      int count = Native.callRun(call);
      List<Tensor> results = new ArrayList<>(count);
      for (int i = 0; i < count; i++) {
        long result = Native.callResult(call, i);
        results.add(result == 0 ? null : new Tensor(result));
      }
      return Collections.unmodifiableList(results);
    } finally {
      Native.callFree(call);
    }
  }

  private static void add(long call, byte[] keyword, Object argument) {
    if (argument == null) {
      Native.callAddNone(call, keyword);
    } else if (argument instanceof Boolean value) {
      Native.callAddBool(call, keyword, value);
    } else if (argument instanceof Long || argument instanceof Integer || argument instanceof Short
        || argument instanceof Byte) {
      Native.callAddInt(call, keyword, ((Number) argument).longValue());
    } else if (argument instanceof Double || argument instanceof Float) {
      Native.callAddFloat(call, keyword, ((Number) argument).doubleValue());
    } else if (argument instanceof String || argument instanceof Device) {
      Native.callAddString(call, keyword, Native.encode(argument.toString()));
    } else if (argument instanceof DType value) {
      Native.callAddDType(call, keyword, value.ordinal());
    } else if (argument instanceof long[] values) {
      Native.callAddInts(call, keyword, values);
    } else if (argument instanceof int[] values) {
      Native.callAddInts(call, keyword, Arrays.stream(values).asLongStream().toArray());
    } else if (argument instanceof double[] values) {
      Native.callAddFloats(call, keyword, values);
    } else if (argument instanceof Tensor value) {
      try (Handle.Pin pin = value.pin()) {
        Native.callAddTensor(call, keyword, pin.address);
      }
    } else if (argument instanceof Tensor[] values) {
      try (PinnedTensors pins = new PinnedTensors(values)) {
        Native.callAddTensors(call, keyword, pins.addresses);
      }
    } else {
      throw new IllegalArgumentException("an op cannot take a " + argument.getClass().getTypeName());
    }
  }
}
