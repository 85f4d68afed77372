"""Well-known architectures in miniature, for Treadle or PyTorch, with inputs of any batch size and length."""

import math

import numpy as np

NAMES = ["resnet", "mobilenet", "bert", "gpt2", "lstm"]
_WORDS, _WIDTH, _HEADS = 20, 8, 2


def build(torch, name):
    """In evaluation mode. The weights depend only on the name."""
    model, rng = globals()[f"_{name}"](torch, torch.nn, torch.nn.functional), np.random.default_rng(0)
    for key, tensor in model.state_dict().items():
        if tensor.dtype == torch.float32:
            numbers = rng.uniform(0.5, 1.5, tensor.shape) if "var" in key else rng.normal(0, 0.4, tensor.shape)
            tensor.copy_(torch.tensor(numbers))
    return model.eval()


def inputs(name, batch, length):
    """As arrays, by name. The length of an image is its height and width, over 4."""
    rng = np.random.default_rng(batch * length)
    if name.endswith("net"):
        return {"input": rng.normal(size=(batch, 3, 4 * length, 4 * length)).astype(np.float32)}
    ids = rng.integers(0, _WORDS, (batch, length))
    mask = (np.arange(length) < length - np.arange(batch)[:, None] % length).astype(np.int64)
    return {"ids": ids, "mask": mask} if name == "bert" else {"ids": ids}


def _images(nn, inner, activation, stem):
    class Residual(nn.Sequential):
        def forward(self, input):
            output = super().forward(input)
            output += input
            return activation(output)

    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(_WIDTH, 5)]
    first = [nn.Conv2d(3, _WIDTH, 3, 2, 1, bias=False), nn.BatchNorm2d(_WIDTH)]
    return nn.Sequential(*first, *stem, Residual(*inner()), Residual(*inner()), *head)


def _resnet(torch, nn, F):
    def inner():
        first, second = ([nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1), nn.BatchNorm2d(_WIDTH)] for _ in range(2))
        return [*first, nn.ReLU(inplace=True), *second]

    return _images(nn, inner, F.relu_, [nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)])


def _mobilenet(torch, nn, F):
    def inner():
        depthwise = [nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.BatchNorm2d(16), nn.Hardswish(inplace=True)]
        return [nn.Conv2d(_WIDTH, 16, 1), nn.ReLU6(inplace=True), *depthwise, nn.Conv2d(16, _WIDTH, 1)]

    return _images(nn, inner, F.hardsigmoid, [nn.ReLU6()])


def _transformer(torch, nn, attend, activation):
    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(_WORDS, _WIDTH, padding_idx=0), nn.Embedding(32, _WIDTH)
            self.qkv, self.out = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
            self.norm, self.head = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WORDS, bias=False)
            self.head.weight = self.words.weight
            self.register_buffer("positions", torch.arange(32)[None])

        def encode(self, ids, mask):
            batch, length = ids.shape
            x = self.words(ids) + self.places(self.positions[:, :length])
            q, k, v = (each.view(batch, length, _HEADS, -1).transpose(1, 2) for each in self.qkv(x).split(_WIDTH, 2))
            mixed = attend(q, k, v, mask).transpose(1, 2).reshape(batch * length, _WIDTH)
            return self.norm(x + activation(self.out(mixed)).view(batch, -1, _WIDTH))

    return Transformer


def _bert(torch, nn, F):
    def attend(q, k, v, mask):
        hidden = (1.0 - mask[:, None, None, :].to(q.dtype)) * torch.finfo(q.dtype).min
        return F.softmax(q @ k.transpose(-1, -2) / math.sqrt(_WIDTH / _HEADS) + hidden, dim=-1) @ v

    class Bert(_transformer(torch, nn, attend, F.gelu)):
        def forward(self, ids, mask):
            states = self.encode(ids, mask)
            return states, torch.tanh(states[:, 0])

    return Bert()


def _gpt2(torch, nn, F):
    def attend(q, k, v, _mask):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    class Gpt2(_transformer(torch, nn, attend, lambda x: F.gelu(x, approximate="tanh"))):
        def forward(self, ids):
            return self.head(self.encode(ids, None))

    return Gpt2()


def _lstm(torch, nn, F):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.gru = nn.Embedding(_WORDS, 4), nn.GRU(10, 3)
            self.lstm = nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True, dropout=0.5)

        def forward(self, ids):
            states, (_, cell) = self.lstm(self.words(ids))
            return self.gru(states.transpose(0, 1))[0][-1], cell

    return Tagger()
