// A safetensors file starts with the length of its header, which is most of a seed. Left as it was, that length would
// make nearly every insertion or deletion fail at the first check.

#include <cstdint>
#include <cstring>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  const std::size_t new_size = LLVMFuzzerMutate(data, size, capacity);
  const bool keeps_length = seed % 8 == 0;  // the change may have been to the data
  std::uint64_t length = 0;
  if (keeps_length || new_size < sizeof length) return new_size;
  std::memcpy(&length, data, sizeof length);
  length += new_size - size;
  std::memcpy(data, &length, sizeof length);
  return new_size;
}
