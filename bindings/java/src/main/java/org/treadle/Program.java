package org.treadle;

import java.io.File;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.LongFunction;

/** A traced model with its weights. Any number of threads may run it at once. */
public final class Program implements AutoCloseable {
  /**
   * An input or an output, as it was traced; other sizes may work too. The dtype and the shape are null where a
   * TorchScript archive does not say.
   */
  public record Port(String name, DType dtype, List<Long> shape) {}

  private final Handle handle;
  private final List<String> inputNames;
  private final List<String> outputNames;
  /** Moving the weights excludes every other use. */
  private final ReadWriteLock moving = new ReentrantReadWriteLock();

  private Program(byte[] path, File file, byte[] device) {
    long address = Native.programLoad(path, device);
    inputNames = ports(address, false).stream().map(Port::name).toList();
    outputNames = ports(address, true).stream().map(Port::name).toList();
    handle = new Handle("program", address, file.length(), Native::programFree);
  }

  /**
   * Loads a file onto the type of device that its weights were traced on. Where that is missing it goes to the CPU,
   * with a warning on the standard error; {@link #device} tells.
   */
  public static Program load(String path) { return new Program(Native.encode(path), new File(path), null); }

  /** Loads a file onto a device such as "cpu" or "cuda". One that is absent is an error. */
  public static Program load(String path, String device) {
    return new Program(Native.encode(path), new File(path), Native.encode(device));
  }

  public static Program load(String path, Device device) { return load(path, device.toString()); }

  public static Program load(Path path) { return new Program(Native.encode(path), path.toFile(), null); }

  public static Program load(Path path, String device) {
    return new Program(Native.encode(path), path.toFile(), Native.encode(device));
  }

  public static Program load(Path path, Device device) { return load(path, device.toString()); }

  /** Runs a program of one output. See {@link #run}. */
  public Tensor forward(Tensor... inputs) { return Tensor.only(run(inputs), "the program", "use run()"); }

  /**
   * Brings the inputs to the program's device, and returns the outputs on the first input's. Nested inputs and outputs
   * are flattened, in order. The work may be deferred until an output is read.
   */
  public List<Tensor> run(Tensor... inputs) {
    long[] addresses;
    try (PinnedTensors pins = new PinnedTensors(inputs)) {
      addresses = use(program -> Native.programRun(program, pins.addresses, outputNames.size()));
    }
    List<Tensor> outputs = new ArrayList<>(outputNames.size());
    for (long address : addresses) outputs.add(new Tensor(address));
    return Collections.unmodifiableList(outputs);
  }

  /** The same, by the names of {@link #inputs} and {@link #outputs}. Each input must be there, and nothing else. */
  public Map<String, Tensor> run(Map<String, Tensor> inputs) {
    if (inputs.size() != inputNames.size() || !inputs.keySet().containsAll(inputNames)) {
      throw new IllegalArgumentException("the program's inputs are " + inputNames + ", not " + inputs.keySet());
    }
    Map<String, Tensor> outputs = new LinkedHashMap<>();
    List<Tensor> results = run(inputNames.stream().map(inputs::get).toArray(Tensor[] ::new));
    for (int i = 0; i < results.size(); i++) outputs.put(outputNames.get(i), results.get(i));
    return Collections.unmodifiableMap(outputs);
  }

  /** Where it runs. */
  public Device device() { return new Device(use(Native::programDevice)); }

  /** Moves the weights, once the calls under way have ended, and returns this program. */
  public Program to(String device) {
    return use(moving.writeLock(), program -> {
      Native.programTo(program, Native.encode(device));
      return this;
    });
  }

  public Program to(Device device) { return to(device.toString()); }

  public List<Port> inputs() { return use(program -> ports(program, false)); }

  public List<Port> outputs() { return use(program -> ports(program, true)); }

  /** Writes one file, atomically. */
  public void save(String path) { save(Native.encode(path)); }

  public void save(Path path) { save(Native.encode(path)); }

  /** The inputs, outputs, weights and calls, for people. */
  @Override
  public String toString() {
    try {
      return Native.decode(use(Native::programToString));
    } catch (IllegalStateException closed) {
      return "a closed program";
    }
  }

  @Override
  public void close() {
    handle.close();
  }

  private void save(byte[] path) {
    use(program -> {
      Native.programSave(program, path);
      return null;
    });
  }

  private static List<Port> ports(long program, boolean ofOutputs) {
    Port[] ports = new Port[Native.programPortCount(program, ofOutputs)];
    Arrays.setAll(ports, i -> (Port) Native.programPort(program, ofOutputs, i));
    return List.of(ports);
  }

  private <T> T use(LongFunction<T> action) { return use(moving.readLock(), action); }

  private <T> T use(Lock lock, LongFunction<T> action) {
    lock.lock();
    try (Handle.Pin pin = handle.pin()) {
      return action.apply(pin.address);
    } finally {
      lock.unlock();
    }
  }
}
