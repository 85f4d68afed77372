"""Workloads of published architectures at their real sizes, for a GPU. They have the form of those in workloads.py."""

import importlib
import itertools
import os
from typing import Any

import numpy as np

from workloads import CUDA, Step, Workload, classes


def networks_in(T: Any) -> Any:
    os.environ["LIBRARY"] = T.__name__
    return importlib.import_module("networks")


def autocast_training(T: Any, device: str, optimizer: Any, loss_of_batch: Step) -> Step:
    def step() -> Any:
        optimizer.zero_grad()
        with T.autocast(device.partition(":")[0], dtype=T.bfloat16):
            loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def gpt2_train(T: Any, device: str) -> Step:
    networks, F = networks_in(T), T.nn.functional
    model = networks.seeded(networks.Transformer(50257, 768, 12, causal=True)).to(device)
    text = classes(T, device, 50257, 8, 1025)

    def loss() -> Any:
        return F.cross_entropy(F.linear(model(text[:, :-1]), model.words.weight).flatten(0, 1), text[:, 1:].flatten())

    return autocast_training(T, device, T.optim.AdamW(model.parameters(), lr=1e-5), loss)


def resnet50_train(T: Any, device: str) -> Step:
    networks = networks_in(T)
    model, labels = networks.seeded(networks.resnet50()).to(device), classes(T, device, 1000, 128)
    images = T.tensor(np.random.default_rng(1).standard_normal((128, 3, 224, 224), np.float32), device=device)
    optimizer = T.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    return autocast_training(T, device, optimizer, lambda: T.nn.functional.cross_entropy(model(images), labels))


def bert_infer(T: Any, device: str) -> Step:
    networks = networks_in(T)
    model = networks.seeded(networks.Transformer(30522, 768, 12)).eval().to(device)
    sentence = classes(T, device, 30522, 1, 128)
    return T.no_grad()(lambda: model(sentence).abs().mean())


def llama_decode(T: Any, device: str) -> Step:
    """A step is one token, after 256. No length comes twice."""
    networks = networks_in(T)
    model, text = networks.seeded(networks.Llama()).to(device, T.bfloat16), classes(T, device, 49152, 1, 1024)
    caches: list[list[Any]] = [[] for _ in model.blocks]
    with T.no_grad():
        model(text[:, :256], caches).sum().item()
    places = itertools.count(256)
    return T.no_grad()(lambda: model(text[:, next(places), None], caches).float().abs().mean())


def llama_generate(T: Any, device: str) -> Step:
    """The same model, through transformers. A step is 32 tokens, after 16."""
    if T.__name__ == "treadle":
        importlib.import_module("treadle._runner.facade").put_in_front()
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = LlamaConfig(vocab_size=49152, num_hidden_layers=30, tie_word_embeddings=True, **sizes)
    model = networks_in(T).seeded(LlamaForCausalLM(config)).eval().to(device, T.bfloat16)
    prompt = classes(T, device, 49152, 1, 16)
    settings = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    # Rounding may change a token, and all that follow, so the value is that of the first logits.
    outputs = {"output_logits": True, "return_dict_in_generate": True}
    return lambda: model.generate(prompt, **settings, **outputs).logits[0].abs().mean()


MODELS = {
    "gpt2_train": Workload(gpt2_train, 3, devices=CUDA, rtol=2**-7, noise=2**-9),
    "resnet50_train": Workload(resnet50_train, 3, devices=CUDA, rtol=2**-7, noise=2**-7),
    "bert_infer": Workload(bert_infer, 50, True, CUDA),
    "llama_decode": Workload(llama_decode, 16, True, CUDA, rtol=2**-7, noise=2**-7),
    "llama_generate": Workload(llama_generate, 1, True, CUDA, rtol=2**-7, noise=2**-7),
}
