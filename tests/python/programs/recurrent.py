"""An LSTM language model, in the style of PyTorch's early years."""

import torch
import torch.nn as nn
import torch.onnx
from torch.autograd import Variable


class LanguageModel(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.rnn = nn.LSTM(width, width, num_layers=2, dropout=0.1)
        self.decode = nn.Linear(width, words)
        self.embed.weight.data.uniform_(-1, 1)
        self.decode.bias.data.fill_(0)

    def blank(self, batch):
        like = next(self.parameters()).data
        return like.new(2, batch, self.rnn.hidden_size).zero_(), like.new_zeros(2, batch, self.rnn.hidden_size)

    def forward(self, words, hidden):
        output, hidden = self.rnn(self.embed(words), hidden)
        return self.decode(output.view(-1, output.size(2))), hidden


torch.manual_seed(3)
corpus = torch.LongTensor([0, 1, 2, 1, 3, 4, 1, 5] * 30)
columns = corpus.narrow(0, 0, 236).view(4, -1).t().contiguous()
model, criterion = LanguageModel(6, 16), nn.CrossEntropyLoss()
for _ in range(25):
    hidden, total = model.blank(4), 0
    for start in range(0, 50, 10):
        hidden = tuple(Variable(part.data) for part in hidden)
        model.zero_grad()
        output, hidden = model(Variable(columns[start : start + 10]), hidden)
        loss = criterion(output, columns[start + 1 : start + 11].view(-1))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for parameter in model.parameters():
            parameter.data.add_(parameter.grad.data, alpha=-2)
        total += loss.data / 5
assert total < 0.2, f"{total:.2f}"

with open("model.pt", "wb") as file:
    torch.save(model, file)
with open("model.pt", "rb") as file:
    model = torch.load(file, map_location=lambda storage, location: storage, weights_only=False).eval()
model.rnn.flatten_parameters()
output, _ = model(corpus[:15].unsqueeze(1), model.blank(1))
_, guesses = torch.max(output.data, 1)
assert guesses[3:].tolist() == corpus[4:16].tolist(), guesses
