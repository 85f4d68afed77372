package org.treadle;

import static org.junit.jupiter.api.Assertions.*;
import static org.treadle.Expect.*;

import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class TreadleTest {
  @Test
  void hasTheVersionOfItsPom() {
    assertEquals(System.getProperty("treadle.version"), Treadle.version());
  }

  @Test
  void findsEachDeviceThatItLists() {
    assertEquals("cpu", Device.list().get(0).toString());
    for (Device device : Device.list()) {
      assertEquals(device, Device.of(device.toString()));
      assertEquals(device.type(), Device.of(device.type()).type());
      assertEquals(device, floats(1).to(device).device());
    }
    failure(TreadleException.class, "cuda:99", () -> Device.of("cuda:99"));
  }

  @Test
  void passesEachKindOfArgument() {
    assertArrayEquals(new float[] {1, 2.5f}, Treadle.call("clamp", floats(1, 5), null, 2.5).getDataAsFloatArray());
    Tensor joined = Treadle.call("cat", new Tensor[] {floats(1), floats(2, 3)}, 0);
    assertArrayEquals(new long[] {3, 1}, Treadle.call("reshape", joined, new int[] {-1, 1}).shape());
    Map<String, ?> options = Map.of("dtype", DType.INT16, "device", Device.of("cpu"));
    assertEquals(DType.INT16, Treadle.call("ones", List.of(new long[] {2}), options).get(0).dtype());

    List<Tensor> least = Treadle.call("topk", List.of(floats(5, 1, 3), 2), Map.of("largest", false));
    assertArrayEquals(new float[] {1, 3}, least.get(0).getDataAsFloatArray());
    assertArrayEquals(new long[] {1, 2}, least.get(1).getDataAsLongArray());
  }

  @Test
  void namesWhatIsWrong() {
    failure(TreadleException.class, "naïve🧵", () -> Treadle.call("naïve🧵"));
    assertEquals(TreadleException.Kind.INDEX,
        failure(TreadleException.class, "softmax", () -> Treadle.call("softmax", floats(1), 3)).kind());
    failure(IllegalArgumentException.class, "2 results", () -> Treadle.call("topk", floats(1), 1));
    failure(IllegalArgumentException.class, "char[]", () -> Treadle.call("neg", new char[1]));
  }

  @Test
  void neverWritesInPlace() {
    Tensor tensor = floats(-1);
    failure(IllegalArgumentException.class, "in place", () -> Treadle.call("relu_", tensor));
    failure(IllegalArgumentException.class, "in place", () -> Treadle.call("nn.init.constant", tensor, 0));
    assertThrows(
        RuntimeException.class, () -> Treadle.call("nn.functional.relu", List.of(tensor), Map.of("inplace", true)));
    assertThrows(RuntimeException.class, () -> Treadle.call("nn.functional.relu", tensor, true));
    assertArrayEquals(new float[] {-1}, tensor.getDataAsFloatArray());
  }
}
