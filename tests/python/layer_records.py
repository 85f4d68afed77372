"""Layers with sample inputs. `build` takes `nn`, of Treadle or of PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from op_harness import Sample
from op_records import Case, Op, T, case, index, within


class Layer(NamedTuple):
    name: str
    build: Callable
    call: Case

    def sample(self):
        return Sample(Op(self.name, None, ()), self.call, "float64")

    def run(self, torch, module, tensors):
        args, kwargs = self.sample().arguments(tensors, None, None)
        return module(*args, **kwargs)


def layer(name, *args, **kwargs):
    """`layer("Linear", 3, 4)(T(2, 3))`"""
    return lambda *inputs, **options: Layer(
        name, lambda nn: getattr(nn, name)(*args, **kwargs), case(*inputs, **options)
    )


def hidden(*shape):
    """A bool mask that hides some keys, but never the first."""
    positions = np.arange(np.prod(shape)).reshape(shape)
    return T.of((positions % 3 == 1) & (np.arange(shape[-1]) > 0), dtype="bool")


def self_attention(nn):
    class SelfAttention(nn.MultiheadAttention):
        def forward(self, x, **options):
            return super().forward(x, x, x, **options)

    return SelfAttention(6, 2, batch_first=True)


def transcription(nn):
    class Transcription(nn.CTCLoss):
        def forward(self, logits, *rest):
            return super().forward(logits.log_softmax(2), *rest)

    return Transcription(blank=2)


def convolutional(nn):
    features = nn.Conv2d(2, 3, 3, padding=1, bias=False), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(nn.Sequential(*features), nn.Flatten(), nn.Linear(18, 4), nn.LogSoftmax(1))


def encoder(nn):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0), 2, nn.LayerNorm(4))


IMAGES, SIGNALS, STEPS = T(2, 2, 5, 6), T(2, 4, 7), T(4, 2, 3)
VOLUMES, SIGNS = T(2, 2, 3, 4, 3), T.of([1, -1, -1, 1], grad=False)
CAUSAL = T.of(np.triu(np.ones((3, 3)), 1), dtype="bool")
UNIT = within(0.1, 0.9)
ACTIVATIONS = "ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Sigmoid Tanh LogSigmoid Softplus Hardtanh Hardswish"

LAYERS = [
    *(layer(name)(T(2, 5, low=-7, high=7)) for name in [*ACTIVATIONS.split(), "PReLU", "Identity"]),
    layer("GELU", "tanh")(T(5)),
    layer("Softmax", 1)(T(2, 5)),
    layer("GLU")(T(2, 4)),
    layer("Dropout", 0.0)(T(5)),
    layer("Dropout2d", 1.0)(IMAGES),
    layer("Linear", 3, 4)(STEPS),
    layer("Linear", 3, 4, bias=False)(T(3)),
    layer("Flatten", 0, 1)(STEPS),
    layer("Unflatten", 0, (2, 2))(STEPS),
    layer("Conv1d", 4, 6, 3, stride=2, padding=1, groups=2)(SIGNALS),
    layer("Conv1d", 4, 2, 4, padding="same", padding_mode="circular")(SIGNALS),
    layer("Conv2d", 2, 3, (3, 2), padding="same", dilation=2, bias=False)(IMAGES),
    layer("Conv2d", 2, 3, 3, padding=(1, 2), padding_mode="reflect")(IMAGES),
    layer("ConvTranspose2d", 2, 4, 3, 2, 1, 1, groups=2)(IMAGES),
    layer("ConvTranspose2d", 2, 1, 3, 2)(IMAGES, output_size=(12, 13)),
    layer("MaxPool1d", 3, 2, 1, return_indices=True)(SIGNALS),
    layer("MaxPool2d", 2, ceil_mode=True)(IMAGES),
    layer("AvgPool1d", 2)(SIGNALS),
    layer("AvgPool2d", 3, 2, 1, count_include_pad=False)(IMAGES),
    layer("AdaptiveAvgPool1d", 3)(SIGNALS),
    layer("AdaptiveAvgPool2d", (None, 4))(IMAGES),
    layer("Upsample", scale_factor=2, mode="bilinear")(IMAGES),
    layer("Upsample", (3, 7))(IMAGES),
    layer("ZeroPad2d", (1, 0, 2, 1))(IMAGES),
    layer("ReflectionPad2d", 1)(IMAGES),
    layer("ReplicationPad2d", 2)(IMAGES),
    layer("ReflectionPad1d", (2, 0))(SIGNALS),
    layer("ReplicationPad1d", 1)(SIGNALS),
    layer("ConstantPad1d", (1, 0), 0.5)(SIGNALS),
    layer("ConstantPad2d", 1, -2.0)(IMAGES),
    layer("UpsamplingNearest2d", scale_factor=2)(IMAGES),
    layer("UpsamplingBilinear2d", (3, 7))(IMAGES),
    layer("ConvTranspose1d", 4, 2, 3, 2, 1, groups=2)(SIGNALS, output_size=[14]),
    layer("AdaptiveMaxPool1d", 3, return_indices=True)(SIGNALS),
    layer("AdaptiveMaxPool2d", (2, None))(IMAGES),
    layer("PixelShuffle", 2)(T(1, 8, 2, 3)),
    layer("PairwiseDistance", 1.5, keepdim=True)(T(2, 3), T(2, 3)),
    layer("Softsign")(T(5)),
    layer("Embedding", 5, 3)(index(2, 4, high=5)),
    layer("BatchNorm1d", 4)(SIGNALS),
    layer("BatchNorm1d", 4, momentum=None, affine=False)(T(5, 4)),
    layer("BatchNorm2d", 2, track_running_stats=False)(IMAGES),
    layer("BatchNorm3d", 2, momentum=0.5)(T(2, 2, 2, 1, 3)),
    layer("InstanceNorm1d", 2)(T(2, 5)),
    layer("InstanceNorm2d", 2, affine=True)(IMAGES),
    layer("LayerNorm", (5, 6))(IMAGES),
    layer("LayerNorm", 3, bias=False)(STEPS),
    layer("GroupNorm", 2, 4)(SIGNALS),
    layer("RMSNorm", 3)(STEPS),
    layer("CosineSimilarity")(T(2, 3), T(2, 3)),
    layer("RNN", 3, 2, 2, "relu", bias=False)(STEPS),
    layer("RNN", 3, 2)(T(4, 3), T(1, 2)),
    layer("GRU", 3, 5, 2, batch_first=True, bidirectional=True)(STEPS, T(4, 4, 5)),
    layer("LSTM", 3, 5)(STEPS),
    layer("LSTM", 3, 5, 2, bidirectional=True, proj_size=2)(STEPS, (T(4, 2, 2), T(4, 2, 5))),
    layer("LSTM", 3, 5, bias=False, batch_first=True, proj_size=2)(T(4, 3)),
    layer("RNNCell", 3, 2, nonlinearity="relu")(T(4, 3)),
    layer("GRUCell", 3, 2, bias=False)(T(3), T(2)),
    layer("LSTMCell", 3, 2)(T(4, 3), (T(4, 2), T(4, 2))),
    layer("MultiheadAttention", 6, 2)(T(3, 2, 6), T(4, 2, 6), T(4, 2, 6), hidden(2, 4), attn_mask=hidden(4, 3, 4)),
    layer("MultiheadAttention", 6, 3, bias=False, kdim=2, vdim=5)(
        T(3, 6), T(4, 2), T(4, 5), hidden(4), average_attn_weights=False
    ),
    layer("MultiheadAttention", 4, 2, add_bias_kv=True, add_zero_attn=True)(
        T(3, 2, 4), T(5, 2, 4), T(5, 2, 4), need_weights=False, attn_mask=T(3, 5)
    ),
    Layer("SelfAttention", self_attention, case(T(2, 3, 6), attn_mask=CAUSAL, is_causal=True, need_weights=False)),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", norm_first=True)(T(3, 2, 4), CAUSAL, hidden(2, 3)),
    layer("TransformerDecoderLayer", 4, 2, 6, 0.0, bias=False)(T(3, 2, 4), T(5, 2, 4), CAUSAL, hidden(3, 5)),
    Layer("TransformerEncoder", encoder, case(T(3, 2, 4), src_key_padding_mask=hidden(2, 3))),
    layer("Transformer", 4, 2, 1, 2, 6, 0.0, batch_first=True)(
        T(2, 5, 4), T(2, 3, 4), tgt_mask=CAUSAL, memory_key_padding_mask=hidden(2, 5)
    ),
    Layer("Sequential", convolutional, case(IMAGES)),
    layer("CrossEntropyLoss", ignore_index=1, label_smoothing=0.1)(T(6, 3), index(6, high=3)),
    layer("NLLLoss", size_average=False)(T(6, 3), index(6, high=3)),
    layer("BCELoss", reduce=False)(UNIT(5), UNIT(5)),
    layer("BCEWithLogitsLoss")(T(5), UNIT(5)),
    layer("KLDivLoss", reduction="batchmean")(T(2, 3), UNIT(2, 3)),
    layer("MSELoss")(T(5), T(5)),
    layer("L1Loss", reduction="sum")(T(5), T(5)),
    layer("SmoothL1Loss", beta=2.0)(T(5), T(5)),
    layer("HuberLoss", delta=2.0)(T(5), T(5)),
    *(layer(name)(T(2, 5)) for name in ("CELU", "Hardshrink", "Softshrink", "Tanhshrink")),
    layer("RReLU", 0.2, 0.2)(T(5)),
    layer("Threshold", 0.5, -1.0)(T(5)),
    layer("Softmin", 0)(T(2, 5)),
    layer("Softmax2d")(IMAGES),
    *(layer(name, 0.0)(VOLUMES) for name in ("Dropout3d", "AlphaDropout", "FeatureAlphaDropout")),
    layer("Bilinear", 3, 2, 4)(T(2, 3), T(2, 2)),
    layer("Conv3d", 2, 4, (2, 3, 1), padding=1, groups=2, padding_mode="replicate")(VOLUMES),
    layer("ConvTranspose3d", 2, 1, 2, (2, 1, 1))(VOLUMES, output_size=(7, 5, 4)),
    layer("MaxPool3d", 2, 1, return_indices=True)(VOLUMES),
    layer("AvgPool3d", 2, padding=1)(VOLUMES),
    layer("AdaptiveAvgPool3d", (2, None, 1))(VOLUMES),
    layer("AdaptiveMaxPool3d", 2)(VOLUMES),
    layer("FractionalMaxPool2d", 2, output_ratio=0.25)(IMAGES),
    layer("FractionalMaxPool3d", 2, 1, return_indices=True)(VOLUMES),
    layer("LPPool1d", 2, 3, 2, True)(SIGNALS),
    layer("LPPool2d", 2, 2)(IMAGES),
    layer("LPPool3d", 4, 2)(VOLUMES),
    layer("MaxUnpool1d", 2)(T(1, 2), T.of([[1, 2]], dtype="int64"), output_size=[5]),
    layer("MaxUnpool2d", 2)(T(1, 1, 2), T.of([[[4, 3]]], dtype="int64")),
    layer("MaxUnpool3d", 2)(T(1, 1, 1, 1), T.of([[[[6]]]], dtype="int64")),
    layer("Unfold", 2, stride=(1, 2))(IMAGES),
    layer("Fold", (2, 8), 2)(SIGNALS),
    layer("PixelUnshuffle", 2)(T(1, 2, 4)),
    layer("ChannelShuffle", 2)(SIGNALS),
    layer("LocalResponseNorm", 2, 0.5)(SIGNALS),
    *(layer(name, (1, 2))(SIGNALS) for name in ("ZeroPad1d", "CircularPad1d")),
    layer("CircularPad2d", 1)(IMAGES),
    *(layer(f"{kind}Pad3d", 1)(VOLUMES) for kind in ("Zero", "Circular", "Reflection", "Replication")),
    layer("ConstantPad3d", (1, 0, 0, 1, 2, 0), 0.5)(VOLUMES),
    layer("InstanceNorm3d", 2, affine=True, track_running_stats=True)(VOLUMES),
    layer("SyncBatchNorm", 2)(IMAGES),
    layer("EmbeddingBag", 5, 3, padding_idx=0)(index(6, high=5), T.of([0, 4], dtype="int64")),
    layer("AdaptiveLogSoftmaxWithLoss", 8, 9, [2, 5], 2.0)(T(6, 8), T.of([0, 8, 3, 1, 5, 4], dtype="int64")),
    layer("SoftMarginLoss")(T(4), SIGNS),
    layer("HingeEmbeddingLoss", 0.5)(T(4), SIGNS),
    layer("MarginRankingLoss", 0.5, reduce=False)(T(4), T(4), SIGNS),
    layer("CosineEmbeddingLoss", -0.5)(T(4, 3), T(4, 3), SIGNS),
    layer("MultiMarginLoss", 2, 2.0)(T(4, 3), index(4, high=3)),
    layer("MultiLabelMarginLoss")(T(4), T.of([2, 0, -1, 1], dtype="int64")),
    layer("MultiLabelSoftMarginLoss")(T(2, 3), UNIT(2, 3)),
    layer("TripletMarginLoss", 3.0, swap=True)(T(4, 3), T(4, 3), T(4, 3)),
    layer("TripletMarginWithDistanceLoss", margin=3.0)(T(4, 3), T(4, 3), T(4, 3)),
    layer("PoissonNLLLoss", full=True)(T(5), T(5, low=0.1)),
    layer("GaussianNLLLoss", full=True)(T(5), T(5), UNIT(5)),
    Layer("CTCLoss", transcription, case(T(5, 2, 3), T.of([[1, 1], [0, 1]], dtype="int64"), (5, 4), (2, 1))),
]

each_layer = pytest.mark.parametrize("record", LAYERS, ids=lambda record: record.name)
