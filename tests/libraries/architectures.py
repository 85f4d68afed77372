"""The architectures of transformers, timm and torchvision, each at a small size and with an input."""

import functools
import inspect
from pathlib import Path

import numpy as np
import torch

TASKS = {
    "causal": "MODEL_FOR_CAUSAL_LM",
    "masked": "MODEL_FOR_MASKED_LM",
    "seq2seq": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
    "image": "MODEL_FOR_IMAGE_CLASSIFICATION",
}
VOCABULARY = 128
#: A value, and the settings of transformers that get it if they are larger.
SMALL = {
    1: "n_group topk_group first_k_dense_replace num_nextn_predict_layers n_groups mamba_n_groups n_shared_experts",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts num_key_value_heads num_kv_heads encoder_layers "
    "decoder_layers num_encoder_layers num_decoder_layers linear_num_key_heads num_kv_shared_layers depth",
    4: "num_hidden_layers num_layers n_layer n_layers num_attention_heads n_head n_heads num_heads attention_heads "
    "encoder_attention_heads decoder_attention_heads num_encoder_attention_heads num_decoder_attention_heads "
    "num_experts num_local_experts n_routed_experts moe_num_experts linear_num_value_heads index_n_heads",
    8: "rotary_dim qk_rope_head_dim qk_nope_head_dim sliding_window mamba_n_heads mamba_num_heads state_size "
    "mamba_d_state ssm_state_size chunk_size mamba_chunk_size attention_window index_topk",
    16: "head_dim d_kv d_head v_head_dim kv_channels kv_lora_rank q_lora_rank o_lora_rank linear_key_head_dim "
    "linear_value_head_dim mamba_d_head mamba_head_dim hidden_size_per_layer_input global_head_dim index_head_dim",
    64: "hidden_size d_model n_embd emb_dim dim embedding_size word_embed_proj_dim input_embedding_size "
    "output_embedding_size pooler_hidden_size attention_hidden_size lru_width embedding_dim projection_dim",
    96: "intermediate_size d_ff ffn_dim n_inner d_inner dff hidden_dim encoder_ffn_dim decoder_ffn_dim ffn_hidden_size "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp dim_ff "
    "expert_ffn_hidden_size dense_intermediate_size mlp_dim",
    VOCABULARY: "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size vocab_size_per_layer_input "
    "entity_vocab_size mamba_d_ssm",
    224: "image_size",
    512: "max_position_embeddings n_positions max_seq_len",
}
SMALL_BY_NAME = {name: value for value, names in SMALL.items() for name in names.split()}
#: The sizes of some architectures constrain each other. The first of these that runs under PyTorch is taken.
VARIANTS = [
    {},
    {"num_key_value_heads": 4, "num_kv_heads": 4, "head_dim": None},
    dict.fromkeys(["num_hidden_layers", "num_layers", "n_layer", "num_kv_shared_layers", "depth"]),
    {"num_heads": 8, "num_attention_heads": 8, "head_dim": None},
    {"forced": True},
]
#: What the last variant sets, whatever the defaults are.
FORCED = {
    "use_cache": False, "vocab_size": VOCABULARY, "head_dim": 16, "num_key_value_heads": 4, "n_shared_experts": 1,
    "num_heads": 8, "mamba_d_head": 16, "attention_type": "original_full", "default_language": "en_XX",
    "axial_pos_embds": False, "attn_layers": ["local"] * 2, "num_codebooks": 1, "n_routed_experts": 4,
    "num_experts_per_tok": 2, "moe_intermediate_size": 96,
}  # fmt: skip
#: With these weights, float32's rounding alone moves the results beyond the tolerances, unless they get this.
CALMING = {"dory": {"initializer_range": 1.0}}
IN_FLOAT64 = ["timm/efficientvit_m0", "timm/inception_v4", "timm/repvit_m0_9"]
MOST_PARAMETERS = 100_000_000


@functools.cache
def noise():
    return np.random.default_rng(0).standard_normal(2_000_003, dtype=np.float32)


def normal(shape, seed):
    """A stretch of one pool, since drawing all the weights of a model would take longer than running it."""
    count, start = int(np.prod(shape)), seed * 7919 % 1_000_000
    stretch = noise()[start : start + count]
    return (stretch if len(stretch) == count else np.resize(stretch, count)).reshape(shape)


def fill(model):
    with torch.no_grad():
        for seed, (name, p) in enumerate(sorted(model.named_parameters())):
            if p.is_floating_point() and p.numel():
                is_matrix = p.ndim > 1 and p[0].numel() > 1
                scale, mean = (p[0].numel() ** -0.5, 0) if is_matrix else (0.1, name.endswith("weight"))
                p.copy_(torch.from_numpy(np.asarray(normal(p.shape, seed) * np.float32(scale) + np.float32(mean))))
    return model.eval()


def listed():
    lines = Path(__file__).with_name("vision_models.txt").read_text().splitlines()
    rows = (line.split(":") for line in lines if not line.startswith("#"))
    return {f"{head.split()[0]}/{name}": int(head.split()[1]) for head, names in rows for name in names.split()}


def names():
    from transformers.models.auto import modeling_auto

    mappings = {task: getattr(modeling_auto, f"{prefix}_MAPPING_NAMES") for task, prefix in TASKS.items()}
    return [f"{task}/{kind}" for task, mapping in mappings.items() for kind in mapping] + list(listed())


def shrunk(config, sizes):
    """A new configuration of the same class. What it derives from its sizes, it derives again."""
    settings = {}
    accepted = inspect.signature(type(config)).parameters
    for name, value in vars(config).items():
        if name not in accepted:
            continue
        if hasattr(value, "model_type"):
            settings[name] = shrunk(value, sizes).to_dict()
        elif type(value) is int and sizes.get(name):
            settings[name] = min(value, sizes[name])
        elif name.endswith(("token_id", "token_index")) and value and np.max(value) >= VOCABULARY:
            settings[name] = 1 + len(settings) % 9
        elif name == "depths":
            settings[name] = [min(depth, 2) for depth in value]
    if sizes.get("forced"):
        settings |= {name: value for name, value in FORCED.items() if name in accepted}
    return type(config)(**settings)


def of_transformers(task, kind, variant):
    import transformers
    from transformers.models.auto import modeling_auto

    class_name = getattr(modeling_auto, f"{TASKS[task]}_MAPPING_NAMES")[kind]
    cls = getattr(transformers, class_name if isinstance(class_name, str) else class_name[0])
    sizes = SMALL_BY_NAME | VARIANTS[variant] | ({"hidden_dim": None} if task == "image" else {})
    config = shrunk(cls.config_class(), sizes)
    config.update(CALMING.get(kind, {}))
    if task == "image":
        seeing = getattr(config, "vision_config", config)
        side = getattr(seeing, "image_size", 64)
        inputs = {"pixel_values": pictures(*np.broadcast_to(side, 2))}
    else:
        tokens = torch.from_numpy(np.random.default_rng(1).integers(10, VOCABULARY, (2, 12)))
        inputs = {"input_ids": tokens, "attention_mask": (torch.arange(12) < torch.tensor([[12], [9]])).long()}
        if task == "seq2seq":
            inputs["decoder_input_ids"] = tokens[:, 2:9]
    return functools.partial(cls, config), lambda model: model(**inputs).logits


def pictures(*sizes):
    """Two, since for one PyTorch 2.13's batch norm misreads a transposed gradient."""
    return torch.from_numpy(normal((2, 3, *map(int, sizes)), seed=1).copy()).to(torch.get_default_dtype())


def of_timm(name, side):
    import timm

    options = {"img_size": side} if timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
    return functools.partial(timm.create_model, name, num_classes=10, **options), lambda m: m(pictures(side, side))


def of_torchvision(name, side):
    from torchvision import models

    package = models.get_model_builder(name).__module__.split(".")[2]
    options = {"weights_backbone": None} if package in ("segmentation", "detection") else {}
    x = pictures(8, side, side) if package == "video" else pictures(side, side)
    if name in ("googlenet", "inception_v3"):
        options = {"init_weights": False, "aux_logits": False}
    if name.startswith("vit_"):
        options = {"image_size": side}

    def run(model):
        return model(x)["out"] if package == "segmentation" else model(x)

    return functools.partial(models.get_model, name, num_classes=10, **options), run


def recipe(name, variant=0):
    """A function that makes the model, and one that gives the model's output."""
    group, kind = name.split("/")
    if group in TASKS:
        return of_transformers(group, kind, variant)
    return {"timm": of_timm, "torchvision": of_torchvision}[group](kind, listed()[name])
