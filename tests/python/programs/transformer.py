"""A character-level transformer, behind the usual opening lines for devices and precision."""

import inspect
import math
import os
from contextlib import nullcontext

import numpy as np
import torch
import torch.nn as nn
from torch.distributed import destroy_process_group, init_process_group
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel as DDP

distributed = "RANK" in os.environ
if distributed:
    init_process_group(backend="nccl")
device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
precision = torch.bfloat16 if torch.cuda.is_available() and torch.cuda.is_bf16_supported() else torch.float16
torch.manual_seed(7)
torch.cuda.manual_seed(7)
torch.backends.cuda.matmul.allow_tf32 = True
torch.backends.cudnn.allow_tf32 = True
torch.set_float32_matmul_precision("high")
context = nullcontext() if device == "cpu" else torch.amp.autocast(device_type=device, dtype=precision)
scaler = torch.cuda.amp.GradScaler(enabled=device == "cuda" and precision == torch.float16)

TEXT, LENGTH, WIDTH, HEADS = b"a stitch in time saves nine; ", 16, 32, 2
data = np.frombuffer(TEXT * 20, dtype=np.uint8)


def get_batch():
    starts = torch.randint(len(data) - LENGTH - 1, (8,))
    rows = torch.stack([torch.from_numpy(data[i : i + LENGTH + 1].astype(np.int64)) for i in starts])
    return rows[:, :-1].to(device), rows[:, 1:].contiguous().to(device)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH, bias=False)])
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH), nn.Dropout(0.05))
        self.register_buffer("mask", torch.tril(torch.ones(LENGTH, LENGTH)).view(1, 1, LENGTH, LENGTH))

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (part.view(B, T, HEADS, -1).transpose(1, 2) for part in self.qkv(self.norms[0](x)).split(C, dim=2))
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        weights = F.softmax(scores.masked_fill(self.mask[:, :, :T, :T] == 0, float("-inf")), dim=-1)
        x = x + self.out((weights @ v).transpose(1, 2).contiguous().view(B, T, C))
        return x + self.mlp(self.norms[1](x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.ModuleDict(dict(tokens=nn.Embedding(128, WIDTH), places=nn.Embedding(LENGTH, WIDTH), b=Block()))
        self.head = nn.Linear(WIDTH, 128, bias=False)
        self.body.tokens.weight = self.head.weight
        self.apply(lambda m: hasattr(m, "out_features") and torch.nn.init.normal_(m.weight, mean=0.0, std=0.1))

    def forward(self, tokens, targets=None):
        places = torch.arange(0, tokens.size(1), dtype=torch.long, device=tokens.device)
        x = self.body.b(self.body.tokens(tokens) + self.body.places(places) / 10)
        if targets is None:
            return self.head(x[:, [-1], :])
        return F.cross_entropy(self.head(x).view(-1, 128), targets.view(-1), ignore_index=-1)


model = Model().to(device)
groups = [{"params": [p for p in model.parameters() if (p.dim() >= 2) == d], "weight_decay": 0.1 * d} for d in (0, 1)]
fused = "fused" in inspect.signature(torch.optim.AdamW).parameters and device == "cuda"
optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), **({"fused": True} if fused else {}))
model = torch.compile(model)
if distributed:
    model = DDP(model)

for step in range(120):
    for group in optimizer.param_groups:
        group["lr"] = 1e-2 * (1 + math.cos(math.pi * step / 120)) / 2
    for _ in range(2):
        with context:
            loss = model(*get_batch()) / 2
        scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loss": loss}, "checkpoint.pt")

model.eval()
tokens = torch.tensor(list(TEXT[:8]), dtype=torch.long, device=device)[None, ...]
with torch.inference_mode():
    while tokens.size(1) < len(TEXT):
        logits = model(tokens[:, -LENGTH:])[:, -1, :] / 0.1
        best, _ = torch.topk(logits, 3)
        logits[logits < best[:, [-1]]] = -float("inf")
        tokens = torch.cat((tokens, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
assert bytes(tokens[0].tolist()) == TEXT, tokens
if distributed:
    destroy_process_group()
