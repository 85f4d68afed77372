"""Programs take their inputs by name."""

import numpy as np
import pytest

import treadle
from processes import COMMAND, run


def masked(ids, mask):
    return {"kept": ids * mask + ids, "count": mask.sum(1)[1:]}


IDS, MASK = treadle.tensor([[3, 4, 5], [6, 7, 8]]), treadle.tensor([[1, 1, 0], [1, 0, 0]])
KEPT = [[6, 8, 5], [12, 7, 8]]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    treadle.jit.trace(masked, (IDS, MASK)).save("masked.pt")
    np.save("ids.npy", IDS.numpy())
    np.save("mask.npy", MASK.numpy())
    return "masked.pt"


def test_python_takes_them_in_any_order(saved):
    program = treadle.jit.load(saved)
    assert (program.input_names, program.output_names) == (["ids", "mask"], ["output.kept", "output.count"])
    assert program(mask=MASK, ids=IDS)["kept"].tolist() == program(IDS, mask=MASK)["kept"].tolist() == KEPT
    for args, kwargs, words in [
        ((IDS,), {"ids": IDS}, "'ids' is given twice"),
        ((), {"ids": IDS}, "'mask' is missing"),
        ((IDS,), {"masks": MASK}, r"masked \(ids, mask\) has no input 'masks'"),
        ((IDS, MASK), {"causal": True}, "has no argument 'causal'"),
    ]:
        with pytest.raises(TypeError, match=words):
            program(*args, **kwargs)


def test_a_keyword_names_a_container_or_a_tensor_in_it():
    def function(scale, unused, batch):
        return (batch["ids"] - batch["mask"]) * scale

    program = treadle.jit.trace(function, (treadle.tensor(1), None, {"ids": IDS, "mask": MASK}))
    scale = treadle.tensor(2)
    expected = ((IDS - MASK) * 2).tolist()
    assert program(batch={"mask": MASK, "ids": IDS}, unused=None, scale=scale).tolist() == expected
    assert program(scale, **{"batch.mask": MASK, "batch.ids": IDS}).tolist() == expected


def test_the_shell_takes_inputs_and_outputs_by_name(saved):
    run(COMMAND, "run", saved, "mask=mask.npy", "ids=ids.npy", "-o", "output.kept=kept.npy")
    assert np.load("kept.npy").tolist() == KEPT
    assert "'mask.npy' is taken for the input 'ids'" in run(COMMAND, "run", saved, "mask.npy", "ids.npy").stderr
    for arguments, words in [
        ("ids=ids.npy", "'mask' is missing"),
        ("ids=ids.npy masks=mask.npy", "has no input 'masks'"),
        ("ids.npy ids=mask.npy", "'ids' is given twice"),
        ("ids.npy mask.npy -o output.kept=a.npy -o b.npy", "with every -o, or with none"),
    ]:
        assert words in run(COMMAND, "run", saved, *arguments.split(), check=False).stderr


def test_inspect_marks_the_sizes_that_may_change(saved):
    assert run(COMMAND, "inspect", saved).stdout.splitlines()[1:7] == [
        *("inputs:", "  ids: int64 [2, 3], or any [a, b]", "  mask: int64 [2, 3], or any [a, b]"),
        *("outputs:", "  output.kept: int64 [2, 3], or any [a, b]", "  output.count: int64 [1], or any [?]"),
    ]
    treadle.jit.trace(lambda x: x / len(x), treadle.ones(2, 3)).save("fixed.pt")
    assert "  x: float32 [2, 3], or any [2, a]\n" in run(COMMAND, "inspect", "fixed.pt").stdout
