"""Models unlike the main workloads, for everyday.py. Each builds a step, as a workload does."""

import itertools
from typing import Any

from array_programs import data
from workloads import Step, classes, training, with_seeded_weights


def classifier(T: Any, model: Any, inputs: Any, *labels: int) -> Step:
    model = with_seeded_weights(T, "cpu", model)
    return training(T, model, T.optim.Adam(model.parameters(), lr=1e-4), inputs, classes(T, "cpu", 10, *labels))


def inference(T: Any, model: Any, inputs: Any) -> Step:
    model = with_seeded_weights(T, "cpu", model).eval()
    return T.no_grad()(lambda: model(inputs).float().abs().mean())


def changing_batch(T: Any) -> Step:
    nn = T.nn
    model = with_seeded_weights(T, "cpu", nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 10)))
    optimizer, sizes = T.optim.Adam(model.parameters(), lr=1e-4), itertools.cycle(range(8, 700))
    inputs, labels = data(T, 700, 32), classes(T, "cpu", 10, 700)

    def step() -> Any:
        size = next(sizes)
        return training(T, model, optimizer, inputs[:size], labels[:size])()

    return step


def tagger(T: Any, recurrent: Any) -> Any:
    class Tagger(T.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.recurrent, self.head = recurrent, T.nn.Linear(recurrent.hidden_size, 10)

        def forward(self, x: Any) -> Any:
            return self.head(self.recurrent(x)[0][:, -1])

    return Tagger()


def lstm_train(T: Any) -> Step:
    return classifier(T, tagger(T, T.nn.LSTM(32, 64, batch_first=True)), data(T, 16, 30, 32), 16)


def large_lstm_train(T: Any) -> Step:
    return classifier(T, tagger(T, T.nn.LSTM(128, 256, 2, batch_first=True)), data(T, 32, 35, 128), 32)


def lstm_infer(T: Any) -> Step:
    return inference(T, tagger(T, T.nn.LSTM(32, 64, batch_first=True)), data(T, 1, 100, 32))


def gru_train(T: Any) -> Step:
    return classifier(T, tagger(T, T.nn.GRU(32, 64, batch_first=True)), data(T, 16, 30, 32), 16)


def batch_norm_cnn_train(T: Any) -> Step:
    nn = T.nn
    layers = (
        *(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(inplace=True)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )
    return classifier(T, nn.Sequential(*layers), data(T, 16, 3, 32, 32), 16)


def second_derivative(T: Any) -> Step:
    nn = T.nn
    layers = nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    model, x = with_seeded_weights(T, "cpu", nn.Sequential(*layers)), data(T, 256, 1).requires_grad_()

    def step() -> Any:
        model.zero_grad()
        (slope,) = T.autograd.grad(model(x).sum(), x, create_graph=True)
        ((slope - x.cos()) ** 2).mean().backward()
        return model[0].weight.grad.abs().sum()

    return step


def text_generation(T: Any) -> Step:
    functional, weights = T.nn.functional, [data(T, 128, 512, seed=layer) / 11 for layer in range(2)]

    def step() -> Any:
        x, keys, values = data(T, 1, 128), [data(T, 4, 1, 32)] * 2, [data(T, 4, 1, 32)] * 2
        for _ in range(40):
            for layer, weight in enumerate(weights):
                query, key, value, gate = (functional.layer_norm(x, (128,)) @ weight).view(4, 4, 1, 32)
                keys[layer], values[layer] = T.cat([keys[layer], key], 1), T.cat([values[layer], value], 1)
                mixed = functional.scaled_dot_product_attention(query, keys[layer], values[layer])
                x = x + (mixed * gate.sigmoid()).view(1, 128)
            x.argmax().item()
        return x.abs().mean()

    return step


def recommender_train(T: Any) -> Step:
    nn = T.nn
    model = nn.Sequential(nn.Embedding(50_000, 32), nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10))
    return classifier(T, model, classes(T, "cpu", 50_000, 512, 8), 512)


def separable_cnn_train(T: Any) -> Step:
    nn = T.nn
    layers = (
        *(nn.Conv2d(3, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU6()),
        *(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.BatchNorm2d(32), nn.ReLU6(), nn.Conv2d(32, 64, 1)),
        *(
            nn.Conv2d(64, 64, 3, stride=2, padding=1, groups=64),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, 10),
        ),
    )
    return classifier(T, nn.Sequential(*layers), data(T, 16, 3, 64, 64), 16)


def segmenter_train(T: Any) -> Step:
    nn = T.nn
    layers = (
        *(nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(4, 16), nn.SiLU(), nn.AvgPool2d(4)),
        *(nn.ConvTranspose2d(16, 16, 4, stride=2, padding=1), nn.GroupNorm(4, 16), nn.SiLU()),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(16, 10, 1)),
    )
    return classifier(T, nn.Sequential(*layers), data(T, 8, 3, 64, 64), 8, 64, 64)


def graph_network_train(T: Any) -> Step:
    sources, targets = classes(T, "cpu", 3000, 2, 20_000)

    class Messages(T.nn.Linear):
        def forward(self, x: Any) -> Any:
            x = super().forward(x)
            return T.zeros_like(x).index_add(0, targets, x[sources]).relu() / 7

    return classifier(T, T.nn.Sequential(Messages(32, 64), Messages(64, 10)), data(T, 3000, 32), 3000)


def wide_cnn_infer(T: Any) -> Step:
    nn = T.nn
    blocks = ((nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(3))
    return inference(T, nn.Sequential(*itertools.chain(*blocks)), data(T, 1, 64, 56, 56))


def resnet18(T: Any) -> Any:
    nn = T.nn

    def normalised(inputs: int, outputs: int, size: int, stride: int) -> Any:
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            self.first = normalised(inputs, outputs, 3, outputs // inputs)
            self.second = normalised(outputs, outputs, 3, 1)
            self.shortcut = nn.Identity() if inputs == outputs else normalised(inputs, outputs, 1, 2)

        def forward(self, x: Any) -> Any:
            return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()

    stem = normalised(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    blocks = itertools.starmap(Block, itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)))
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))


def resnet18_train(T: Any) -> Step:
    return classifier(T, resnet18(T), data(T, 16, 3, 64, 64), 16)


def resnet18_infer(T: Any) -> Step:
    return inference(T, resnet18(T), data(T, 1, 3, 224, 224))


def encoder_infer(T: Any) -> Step:
    layer = T.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return inference(T, T.nn.TransformerEncoder(layer, 2), data(T, 4, 128, 256))


def long_causal_attention(T: Any) -> Step:
    inputs = [data(T, 2, 8, 1024, 64, seed=seed).requires_grad_() for seed in range(3)]

    def step() -> Any:
        loss = T.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True).square().sum()
        return sum(gradient.abs().sum() for gradient in T.autograd.grad(loss, inputs))

    return step


def bfloat16_mlp_infer(T: Any) -> Step:
    model = T.nn.Sequential(T.nn.Linear(1024, 1024), T.nn.ReLU(), T.nn.Linear(1024, 1024))
    return inference(T, model.bfloat16(), data(T, 256, 1024).bfloat16())


PROGRAMS = (
    changing_batch,
    lstm_train,
    large_lstm_train,
    lstm_infer,
    gru_train,
    batch_norm_cnn_train,
    second_derivative,
    text_generation,
    recommender_train,
    separable_cnn_train,
    segmenter_train,
    graph_network_train,
    wide_cnn_infer,
    resnet18_train,
    resnet18_infer,
    encoder_infer,
    long_causal_attention,
    bfloat16_mlp_infer,
)
