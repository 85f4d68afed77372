package org.treadle;

import static org.junit.jupiter.api.Assertions.*;
import static org.treadle.Expect.*;

import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.IntConsumer;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The programs are those of tests/c/save_programs.cpp. */
class ProgramTest {
  private static final Path LINEAR = Path.of("../programs/linear");
  private static final int THREADS = 8;

  private final ExecutorService pool = Executors.newFixedThreadPool(THREADS);

  @AfterEach
  void stopThreads() {
    pool.shutdown();
  }

  private static void expectProduct(Program linear, float x, float y) {
    try (Tensor input = floats(x, y); Tensor output = linear.forward(input)) {
      assertArrayEquals(new float[] {x + 2 * y, 3 * x + 4 * y}, output.getDataAsFloatArray());
    }
  }

  /** Runs {@code work} on every thread of the pool, and {@code meanwhile} here once they have all started. */
  private void concurrently(IntConsumer work, Runnable meanwhile) throws Exception {
    CountDownLatch started = new CountDownLatch(THREADS);
    List<Future<?>> results = new ArrayList<>();
    for (int i = 0; i < THREADS; i++) {
      int number = i;
      results.add(pool.submit(() -> {
        started.countDown();
        work.accept(number);
      }));
    }
    started.await();
    meanwhile.run();
    for (Future<?> result : results) result.get();
  }

  @Test
  void runsOnEachDevice() {
    for (Device device : Device.list()) {
      try (Program linear = Program.load(LINEAR, device)) {
        assertEquals(device, linear.device());
        assertEquals("cpu", linear.forward(floats(10, 100)).device().toString());
        expectProduct(linear, 10, 100);
        assertEquals("cpu", linear.to("cpu").device().toString());
        expectProduct(linear, 10, 100);
      }
    }
  }

  @Test
  void describesAndRunsSeveralInputsAndOutputs() {
    Program pair = Program.load("../programs/pair");
    assertEquals(List.of(2L, 3L), pair.inputs().get(0).shape());
    assertEquals(List.of(DType.FLOAT32, DType.INT64), pair.outputs().stream().map(Program.Port::dtype).toList());
    assertTrue(pair.toString().contains(pair.inputs().get(1).name()));

    Tensor[] inputs = {Tensor.fromBlob(new float[] {1, 2, 3, 4, 5, 6}, new long[] {2, 3}),
        Tensor.fromBlob(new long[] {1, 10, 100}, new long[] {3})};
    failure(IllegalArgumentException.class, "use run()", () -> pair.forward(inputs));
    failure(IllegalArgumentException.class, "[input_0, input_1]", () -> pair.run(Map.of("ids", inputs[0])));
    Map<String, Tensor> named = pair.run(Map.of("input_1", inputs[1], "input_0", inputs[0]));
    assertArrayEquals(new long[] {2, 11, 101}, named.get("output_1").getDataAsLongArray());
    List<Tensor> outputs = pair.run(inputs);
    pair.close();
    assertArrayEquals(new float[] {1, 20, 300, 4, 50, 600}, outputs.get(0).getDataAsFloatArray());
    assertArrayEquals(new long[] {2, 11, 101}, outputs.get(1).getDataAsLongArray());
  }

  @Test
  void runsWhatPyTorchTraced() {
    try (Program bert = Program.load("../programs/torchscript_bert.pt")) {
      assertEquals(new Program.Port("mask", DType.INT64, List.of(2L, 4L)), bert.inputs().get(1));
      assertEquals(new Program.Port("output.1", null, null), bert.outputs().get(1));
      Tensor ones = Tensor.fromBlob(new long[] {1, 1, 1}, new long[] {1, 3});
      assertArrayEquals(new long[] {1, 8}, bert.run(Map.of("ids", ones, "mask", ones)).get("output.1").shape());
    }
  }

  @Test
  void namesFilesInRealUtf8(@TempDir Path folder) throws Exception {
    String path = folder + "/modèle 🧵";
    Program.load(LINEAR).save(path);
    expectProduct(Program.load(path), 10, 100);
    // A URI shows the bytes of a name, whatever the locale.
    try (var files = Files.list(folder)) {
      assertTrue(files.findFirst().orElseThrow().toUri().toASCIIString().endsWith("/mod%C3%A8le%20%F0%9F%A7%B5"));
    }
    TreadleException absent = failure(TreadleException.class, "modèle 🧵s", () -> Program.load(path + "s"));
    assertEquals(TreadleException.Kind.FILE_NOT_FOUND, absent.kind());
    failure(IllegalArgumentException.class, "zero", () -> Program.load(path + "\0s"));
    failure(IllegalArgumentException.class, "surrogate", () -> Program.load(path + "\ud83e"));
  }

  @Test
  void findsAPathWhoseNameIsNotInTheLocalesEncoding(@TempDir Path folder) throws Exception {
    Path latin1 = Path.of(URI.create(folder.toUri() + "mod%E8le%20+%25"));
    Program.load(LINEAR).save(latin1);
    assertTrue(Files.exists(latin1));
    expectProduct(Program.load(latin1), 10, 100);
  }

  @Test
  void namesWhatIsWrong(@TempDir Path folder) throws Exception {
    byte[] whole = Files.readAllBytes(LINEAR);
    Path cut = Files.write(folder.resolve("cut"), Arrays.copyOf(whole, whole.length - 1));
    failure(TreadleException.class, "truncated", () -> Program.load(cut));
    failure(TreadleException.class, "cuda:99", () -> Program.load(LINEAR, "cuda:99"));
    Program linear = Program.load(LINEAR);
    failure(TreadleException.class, "[3]", () -> linear.forward(floats(1, 2, 3)));
    failure(TreadleException.class, "int32", () -> linear.forward(Tensor.fromBlob(new int[2], new long[] {2})));
    assertThrows(NullPointerException.class, () -> linear.forward((Tensor) null));
    expectProduct(linear, 10, 100);
  }

  @Test
  void throwsAfterClose() {
    Program linear = Program.load(LINEAR);
    Tensor closed = floats(1, 2);
    closed.close();
    failure(IllegalStateException.class, "the tensor is closed", () -> linear.forward(closed));
    linear.close();
    linear.close();
    failure(IllegalStateException.class, "the program is closed", () -> linear.forward(floats(1, 2)));
    failure(IllegalStateException.class, "the program is closed", linear::device);
  }

  @Test
  void servesEightThreadsWhileItMoves() throws Exception {
    Program linear = Program.load(LINEAR);
    concurrently(
        number
        -> {
          for (int i = 0; i < 1000; i++) expectProduct(linear, number, i);
        },
        () -> {
          for (int i = 0; i < 10; i++) Device.list().forEach(linear::to);
        });
  }

  @Test
  void survivesCloseDuringCalls() throws Exception {
    for (int round = 0; round < 100; round++) {
      Program linear = Program.load(LINEAR);
      Tensor input = floats(10, 100);
      Runnable close = round % 2 == 0 ? linear::close : input::close;
      concurrently(number -> failure(IllegalStateException.class, "is closed", () -> {
        while (true) assertArrayEquals(new float[] {210, 430}, linear.forward(input).getDataAsFloatArray());
      }), close);
    }
  }
}
