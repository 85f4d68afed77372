#pragma once

#include "program/program.hpp"
#include "treadle/checkpoint.hpp"

// A program inside the safetensors container, as `docs/file-formats.md` specifies it.

namespace treadle::program {

inline constexpr int kFileVersion = 2;
inline constexpr int64_t kMaxCalls = 250'000;
/// Of blocks, and of the containers around inputs and outputs.
inline constexpr int kMaxNesting = 64;

/// By `Weight::Role`, and by `Reference::Kind`.
inline constexpr const char* kRoleNames[] = {"parameter", "buffer", "constant"};
inline constexpr const char* kKindNames[] = {"tensor", "bool", "int", "float"};

/// False for the rows that reach outside a program: to files, to a named device, or to the settings of the process.
bool may_be_stored(const table::Op& op);

/// The code as JSON values, without the tensors of its weights.
State encode(const Code& code);
/// Trusts nothing in `description`. The weights have no tensors yet.
Code decode(const State& description);
/// Makes code that a file of format 1 held mean today what it meant then.
void migrate_from_format_1(Code& code);

void write(const jit::Program& program, const Sink& sink);
/// `name` is what errors call the source.
jit::Program read(const Source& source, const std::string& name, std::optional<Device> device);

}  // namespace treadle::program
