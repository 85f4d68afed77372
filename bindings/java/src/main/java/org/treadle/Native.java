package org.treadle;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URLDecoder;
import java.nio.file.Path;
import java.util.Arrays;

/**
 * The functions of treadle.h, with handles as numbers and failures as exceptions. Text crosses as bytes, because JNI's
 * strings are not quite UTF-8.
 */
final class Native {
  static { NativeLibraries.load(); }

  private Native() {}

  /** With C's final zero. */
  static byte[] encode(String text) {
    if (text.codePoints().anyMatch(point -> point == 0 || Character.getType(point) == Character.SURROGATE))
      throw new IllegalArgumentException("the text has a zero or half of a surrogate pair: " + text);
    return (text + '\0').getBytes(UTF_8);
  }

  /** The bytes that the file system knows the path by. In a locale that is not UTF-8, only its URI shows them. */
  static byte[] encode(Path path) {
    String text = path.toFile().getPath();
    if (text.chars().allMatch(letter -> letter < 0x80))
      return encode(text);
    String escaped = path.toUri().getRawPath().replace("+", "%2B");
    return (URLDecoder.decode(escaped, ISO_8859_1) + '\0').getBytes(ISO_8859_1);
  }

  static String decode(byte[] text) { return new String(text, UTF_8); }

  // Native code calls these two.

  private static Object fail(int status, byte[] message) { throw new TreadleException(status, decode(message)); }

  private static Program.Port port(byte[] name, int dtype, long[] shape) {
    if (dtype < 0)
      return new Program.Port(decode(name), null, null);
    return new Program.Port(decode(name), DType.of(dtype), Arrays.stream(shape).boxed().toList());
  }

  static native byte[] version();
  static native void setNumThreads(int count);
  static native void manualSeed(long seed);
  static native void synchronize();

  static native int deviceCount();
  static native byte[] deviceName(int index);
  static native byte[] deviceFind(byte[] name);

  static native long tensorCreate(Object data, boolean isDirect, long bytes, int dtype, long[] shape);
  static native void tensorFree(long tensor);
  static native int tensorDType(long tensor);
  static native long[] tensorShape(long tensor);
  static native long tensorNumel(long tensor);
  static native long tensorBytes(long tensor);
  static native byte[] tensorDevice(long tensor);
  static native void tensorRead(long tensor, int dtype, Object data, boolean isDirect, long bytes);
  static native long tensorTo(long tensor, byte[] device);
  static native byte[] tensorToString(long tensor);

  static native long programLoad(byte[] path, byte[] device);
  static native void programFree(long program);
  static native void programSave(long program, byte[] path);
  static native byte[] programDevice(long program);
  static native void programTo(long program, byte[] device);
  static native int programPortCount(long program, boolean ofOutputs);
  static native Object programPort(long program, boolean ofOutputs, int index);
  static native long[] programRun(long program, long[] inputs, int outputCount);
  static native byte[] programToString(long program);

  static native long callCreate(byte[] op);
  static native void callFree(long call);
  static native void callAddNone(long call, byte[] keyword);
  static native void callAddBool(long call, byte[] keyword, boolean value);
  static native void callAddInt(long call, byte[] keyword, long value);
  static native void callAddFloat(long call, byte[] keyword, double value);
  static native void callAddString(long call, byte[] keyword, byte[] value);
  static native void callAddDType(long call, byte[] keyword, int value);
  static native void callAddTensor(long call, byte[] keyword, long tensor);
  static native void callAddInts(long call, byte[] keyword, long[] values);
  static native void callAddFloats(long call, byte[] keyword, double[] values);
  static native void callAddTensors(long call, byte[] keyword, long[] tensors);
  static native int callRun(long call);
  static native long callResult(long call, int index);
}
