#include "distributed/job.hpp"

namespace treadle::distributed {

void Job::all_to_all(std::span<const engine::Piece> sent, std::span<const engine::Piece> received) {
  std::vector<std::unique_ptr<Message>> messages;
  for (int other = 0; other < size(); ++other) {
    if (received[other].bytes > 0) messages.push_back(receive(received[other], other, 0));
    if (sent[other].bytes > 0) messages.push_back(send(sent[other], other, 0));
  }
  // The ranks have met, so all are sending.
  for (const auto& message : messages) message->wait(kLongestWait);
}

}  // namespace treadle::distributed
