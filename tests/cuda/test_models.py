"""Real-size models: what their kernels compile to, and how a steady step is launched."""

import json
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from against_cpu import agree

import treadle
from processes import run_python
from treadle.nn import functional as F

BENCH = Path(__file__).parents[2] / "bench"
TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13" / "bin"
#: The most launches in a step. A long one is cut, so that the GPU can start on it.
LAUNCHES = {"gpt2_train": 2, "resnet50_train": 3, "bert_infer": 1, "llama_decode": 1}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The counts of each model's steps, and the folder with the real NVRTC's code for their kernels."""
    if "stand-in" not in treadle.cuda.get_device_name():
        pytest.skip("on a GPU, bench/compare.py runs these models")
    folder = tmp_path_factory.mktemp("cubins")
    program = f"""
import sys
sys.path[:0], sys.argv[1:] = [{str(BENCH)!r}], ["treadle", "--device", "cuda", *{list(LAUNCHES)}]
import measure
measure.main()
"""
    settings = {"STAND_IN_RUNS_NOTHING": 1, "STAND_IN_MEBIBYTES": 80_000, "STAND_IN_CUBINS": folder}
    lines = run_python(program, TREADLE_CACHE_DIR=folder, **settings).stdout.splitlines()
    return {row["workload"]: row for row in map(json.loads, lines)}, folder


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_steady_step_is_a_few_graphs(name, compiled):
    row = compiled[0][name]
    assert 0 < row["counts"]["graph_launches"] == row["counts"]["launches"] <= LAUNCHES[name]
    assert row["counts"]["compiles"] == row["counts"]["plans"] == 0 and not row["slow_paths"]
    assert row["counts"]["bindings"] <= (row["counts"]["kernels"] / 3 if name == "llama_decode" else 0)


def test_kernels_load_vectors_round_in_hardware_and_spill_nothing(compiled):
    if not (TOOLS / "cuobjdump").exists():
        pytest.skip("needs the packages nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm")
    seen = set()
    for cubin in compiled[1].glob("*.cubin"):
        source = cubin.with_suffix(".cu").read_text().rpartition("using Index = ")[2]
        code = subprocess.check_output([TOOLS / "cuobjdump", "-sass", cubin], text=True, env={"PATH": TOOLS})
        claims = {
            "LDG.E.128": any(
                f"f32* const {name}_data" in source or f"bf16* const {name}_data" in source
                for name in re.findall(r"(in\d+)\.load", source)
                if f"{name} = view<1>" in source
            ),
            "F2FP.BF16": "= bf16(" in source,
        }
        for instruction in filter(claims.get, claims):
            assert instruction in code, source
            seen.add((re.search(r"fused_\w+|$", source)[0], instruction))
        # These two keep a table on the stack, for huge arguments.
        assert "sinf(" in source or "cosf(" in source or not re.search(r"\b(STL|LDL)\b", code), source
    assert seen >= {(name, instruction) for name in ("fused_map", "fused_rows") for instruction in claims}


@pytest.mark.parametrize("repeats_heads", [False, True], ids=["grouped heads", "a growing intermediate"])
def test_decoding_follows_its_cache_inside_a_graph(repeats_heads, counted):
    def decode(tokens, weights, cache):
        caches, results = [cache] * len(weights), []
        for index, x in enumerate(tokens):
            if index == len(tokens) - 3:
                counted("launches"), counted("graph_launches")
            for layer, weight in enumerate(weights):
                for _ in range(12):  # a short batch would be bound anew
                    x = x + x.sin() / 16
                x = (x @ weight).tanh()
                caches[layer] = treadle.cat([caches[layer], x.view(1, 2, 2, 34)[:, :, :1]], 2)
                keys = caches[layer].repeat_interleave(2, 1) if repeats_heads else caches[layer]
                x = x + F.scaled_dot_product_attention(x.view(1, 4, 1, 34), keys, keys, enable_gqa=True).view(1, -1)
            results.append(x.cpu())
        return treadle.cat(results).to(tokens.device), *caches

    weights = [treadle.randn(136, 136) / 12 for _ in range(8)]
    inputs = treadle.randn(14, 1, 136), treadle.randn(1, 2, 29, 34), *weights
    agree(lambda tokens, cache, *weights: decode(tokens, weights, cache), *inputs, tolerance=1e-3)
    assert counted("graph_launches") == counted("launches") == 3
