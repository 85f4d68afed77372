"""A GPT: train a small one on a text file, or continue a prompt with the published GPT-2.

    python examples/gpt.py train book.txt --out small.safetensors
    python examples/gpt.py continue "The " --model small.safetensors
    python examples/gpt.py continue "The capital of France is"

GPT-2 needs `pip install huggingface_hub "tokenizers>=1"`, and so Python 3.11 or later.
"""

import argparse
import dataclasses
import json
import math
import time
from pathlib import Path

from hub import model_file

import treadle as torch
from treadle import nn
from treadle.nn import functional as F

GPT2 = "openai-community/gpt2"


@dataclasses.dataclass
class Config:
    """The names here and in the layers are those of GPT-2's files. By default a token is a byte."""

    vocab_size: int = 256
    n_positions: int = 64
    n_embd: int = 128
    n_layer: int = 4
    n_head: int = 4


class Attention(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.heads = config.n_head
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(self, x):
        batch, length, width = x.shape
        query, key, value = self.c_attn(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.c_proj(mixed.transpose(1, 2).reshape(batch, length, width))


class FeedForward(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd)
        self.mlp = FeedForward(config)

    def forward(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = nn.Sequential(*(Block(config) for _ in range(config.n_layer)))
        self.ln_f = nn.LayerNorm(config.n_embd)

    def forward(self, tokens):
        """The logits of the next token at each position. The embedding's weights score them too."""
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        return F.linear(self.ln_f(self.h(x)), self.wte.weight)

    @torch.no_grad()
    def generate(self, tokens: list[int], count: int, temperature: float = 0, top_k: int = 40) -> list[int]:
        """`tokens` and `count` more. At a temperature of 0, each is the likeliest."""
        tokens = list(tokens)
        for _ in range(count):
            context = torch.tensor([tokens[-self.config.n_positions :]], device=self.wte.weight.device)
            scores, candidates = self(context)[0, -1].topk(top_k)
            choice = torch.multinomial((scores / temperature).softmax(0), 1).item() if temperature else 0
            tokens.append(candidates[choice].item())
        return tokens


def load_gpt2(model: str = GPT2) -> GPT:
    published = json.loads(model_file(model, "config.json").read_text())
    gpt = GPT(Config(**{field.name: published[field.name] for field in dataclasses.fields(Config)}))
    weights = torch.load(model_file(model, "model.safetensors"))
    weights = {name.removeprefix("transformer."): weight for name, weight in weights.items()}
    # The files hold each linear layer's weight transposed, and attention masks that are not needed here.
    gpt.load_state_dict({name: weights[name].t() if ".c_" in name else weights[name] for name in gpt.state_dict()})
    return gpt.eval()


def train(arguments: argparse.Namespace) -> None:
    config = Config(n_embd=arguments.width, n_layer=arguments.layers)
    text = torch.tensor(list(arguments.text.read_bytes()), dtype=torch.uint8, device=arguments.device)
    if len(text) <= config.n_positions:
        raise SystemExit(f"{arguments.text} has {len(text)} bytes, and training needs more than {config.n_positions}")
    window = torch.arange(config.n_positions + 1, device=arguments.device)

    gpt = GPT(config).to(arguments.device)
    for parameter in gpt.parameters():
        if parameter.dim() == 2:
            nn.init.normal_(parameter, std=0.02)
    optimizer = torch.optim.AdamW(gpt.parameters(), lr=arguments.lr, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 0.55 + 0.45 * math.cos(math.pi * step / arguments.steps))
    )
    start = time.perf_counter()
    for step in range(1, arguments.steps + 1):
        starts = torch.randint(len(text) - config.n_positions, (arguments.batch, 1), device=arguments.device)
        passages = text[starts + window].long()
        loss = F.cross_entropy(gpt(passages[:, :-1]).flatten(0, 1), passages[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(gpt.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step in (1, arguments.steps) or step % 100 == 0:
            print(f"step {step}: loss {loss:.3f} after {time.perf_counter() - start:.1f} s")
    torch.save({"config": dataclasses.asdict(config), "model": gpt.state_dict()}, arguments.out)


def continue_prompt(arguments: argparse.Namespace) -> None:
    if not arguments.prompt:
        raise SystemExit("the prompt is empty")
    if Path(arguments.model).is_file():
        checkpoint = torch.load(arguments.model, map_location="cpu")
        gpt = GPT(Config(**checkpoint["config"]))
        gpt.load_state_dict(checkpoint["model"])
        tokens, decode = list(arguments.prompt.encode()), lambda tokens: bytes(tokens).decode(errors="replace")
    else:
        from tokenizers import Tokenizer

        gpt = load_gpt2(arguments.model)
        tokenizer = Tokenizer.from_file(str(model_file(arguments.model, "tokenizer.json"))).compile()
        tokens, decode = tokenizer.encode(arguments.prompt).ids, tokenizer.decode
    print(decode(gpt.to(arguments.device).generate(tokens, arguments.tokens, arguments.temperature)))


def main(argv: list[str] | None = None) -> None:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    common.add_argument("--seed", type=int, default=0)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, metavar="command")

    command = commands.add_parser("train", parents=[common], help="train a small GPT on the bytes of a file")
    command.set_defaults(run=train)
    command.add_argument("text", type=Path)
    command.add_argument("--out", default="gpt.safetensors")
    command.add_argument("--steps", type=int, default=1000)
    command.add_argument("--batch", type=int, default=16)
    command.add_argument("--lr", type=float, default=2e-3)
    command.add_argument("--width", type=int, default=Config.n_embd, help=f"a multiple of {Config.n_head}")
    command.add_argument("--layers", type=int, default=Config.n_layer)

    command = commands.add_parser("continue", parents=[common], help="continue a prompt")
    command.set_defaults(run=continue_prompt)
    command.add_argument("prompt")
    command.add_argument("--model", default=GPT2, help="a name on the Hub, its folder, or a file that `train` wrote")
    command.add_argument("--tokens", type=int, default=40)
    command.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest token each time")

    arguments = parser.parse_args(argv)
    torch.manual_seed(arguments.seed)
    arguments.run(arguments)


if __name__ == "__main__":
    main()
