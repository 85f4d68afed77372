"""Sparse tensors against dense ones."""

import copy
import io
import pickle

import pytest

import treadle
from treadle import nn
from treadle.testing import assert_close

INDICES = [[2, 0, 2, 1, 0], [3, 1, 3, 0, 0]]
DENSE = [[5.0, 2, 0, 0], [4, 0, 0, 0], [0, 0, 0, 4]]


def example(device="cpu"):
    """One index occurs twice."""
    return treadle.sparse_coo_tensor(INDICES, [1.0, 2, 3, 4, 5], (3, 4), device=device)


def test_entries_with_one_index_add_up(device):
    x = example(device)
    assert (x.shape, x.device.type, x.layout, x.is_sparse, x._nnz()) == ((3, 4), device, treadle.sparse_coo, True, 5)
    assert x.to_dense().tolist() == DENSE
    assert x.coalesce().indices().tolist() == [[0, 0, 1, 2], [0, 1, 0, 3]]
    assert x.coalesce().values().tolist() == [5, 2, 4, 4]
    with pytest.raises(RuntimeError, match="coalesce"):
        x.values()


def test_layouts_convert_into_one_another():
    csr = treadle.tensor(DENSE).to_sparse_csr()
    parts = csr.crow_indices(), csr.col_indices(), csr.values()
    assert [part.tolist() for part in parts] == [[0, 2, 3, 4], [0, 1, 0, 3], [5, 2, 4, 4]]
    assert treadle.sparse_csr_tensor(*parts).to_sparse().to_dense().tolist() == DENSE
    assert example().to_sparse_csr().values().tolist() == [5, 2, 4, 4]
    rows = treadle.tensor([[0.0, 0], [1, 0]]).to_sparse(1)
    assert (rows.indices().tolist(), rows.values().tolist()) == ([[1]], [[1, 0]])
    assert treadle.sparse_coo_tensor(size=(2, 2)).to_dense().tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x @ treadle.arange(8.0).view(4, 2),
        lambda x: treadle.arange(6.0).view(2, 3) @ x,
        lambda x: treadle.mv(x, treadle.arange(4.0)),
        lambda x: treadle.matmul(x, treadle.arange(16.0).view(2, 4, 2)),
        lambda x: treadle.mm(x.t(), treadle.ones(3, 1)),
        lambda x: 2 * x - x / 4,
        lambda x: treadle.ones(3, 4) - x,
        lambda x: treadle.ones(3, 4).add_(x, alpha=-2),
        lambda x: x * treadle.arange(4.0),
        lambda x: treadle.sqrt(x) + (-x) ** 2,
        lambda x: x.sum(),
        lambda x: x.sum(1),
        lambda x: x.sum((0, 1)),
        lambda x: (x / 2).to(treadle.int64),
        lambda x: copy.deepcopy(x).double(),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_ops_give_what_dense_ones_give(op):
    for x in (example(), example().to_sparse_csr()):
        assert_close(op(x).to_dense(), op(treadle.tensor(DENSE)))


@pytest.mark.parametrize(
    "op", [treadle.exp, lambda x: x[0], lambda x: x + 1, lambda x: x.tolist(), lambda x: x.numpy(), lambda x: x @ x.t()]
)
def test_any_other_op_raises(op):
    with pytest.raises(RuntimeError, match="sparse"):
        op(example())


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (lambda: treadle.sparse_coo_tensor([[0, 3]], [1, 2], (3,)), "index 3 is out of bounds"),
        (lambda: treadle.sparse_coo_tensor([[0, -1]], [1, 2], (3,)), "index -1 is out of bounds"),
        (lambda: treadle.sparse_coo_tensor([[0, 1]], [1, 2, 3]), "do not fit"),
        (lambda: treadle.sparse_csr_tensor([0, 2, 1], [0], [1.0]), "crow_indices"),
        (lambda: example() @ treadle.ones(3, 2), "cannot multiply"),
        (lambda: nn.Parameter(example()) @ treadle.ones(4, 2), "cannot be a Parameter"),
    ],
)
def test_bad_parts_are_refused(make, pattern):
    with pytest.raises(RuntimeError, match=pattern):
        make()


@pytest.mark.parametrize("dtype", [treadle.float64, treadle.complex128])
def test_the_product_has_two_orders_of_derivatives(dtype):
    def product(values, dense):
        return treadle.sparse.mm(treadle.sparse_coo_tensor(INDICES, values, (3, 4)), dense)

    inputs = treadle.randn(5, dtype=dtype, requires_grad=True), treadle.randn(4, 2, dtype=dtype, requires_grad=True)
    assert treadle.autograd.gradcheck(product, inputs)
    assert treadle.autograd.gradgradcheck(product, inputs)


def test_a_sparse_leaf_has_a_gradient_where_it_has_entries():
    x, dense = example().requires_grad_(), treadle.tensor(DENSE, requires_grad=True)
    for leaf in (x, dense):
        (leaf @ treadle.arange(8.0).view(4, 2)).square().sum().backward()
    assert_close(x.grad.to_dense(), dense.grad * (dense != 0))


def test_a_large_product_costs_its_entries():
    """The dense matrix would take 160 GB. The entries fill several stretches."""
    nodes, edges = 200_000, 70_000
    ends = treadle.randint(nodes, (2, edges))
    features = treadle.randn(nodes, 4, requires_grad=True)
    sums = treadle.sparse.mm(treadle.sparse_coo_tensor(ends, treadle.ones(edges), (nodes, nodes)), features)
    sums.sum().backward()
    assert_close(sums, treadle.zeros(nodes, 4).index_add(0, ends[0], features[ends[1]]))
    assert_close(features.grad[:, 0], ends[1].bincount(minlength=nodes).float())


def twins(kind, **options):
    sparse, dense = kind(9, 2, sparse=True, **options), kind(9, 2, **options)
    dense.load_state_dict(sparse.state_dict())
    return sparse, dense


TOKENS = [[1, 4, 1], [0, 7, 4]]


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("padding_idx", [None, 4])
def test_an_embedding_has_a_gradient_for_the_rows_that_it_named(kind, padding_idx):
    sparse, dense = twins(kind, padding_idx=padding_idx)
    for layer in (sparse, dense) * 2:
        layer(treadle.tensor(TOKENS)).square().sum().backward()
    assert sparse.weight.grad.coalesce().indices().tolist() == [[0, 1, 7] if padding_idx else [0, 1, 4, 7]]
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)
    sparse.zero_grad()
    assert sparse.weight.grad is None


def test_a_sparse_gradient_is_dense_for_whatever_needs_that():
    results = []
    for layer in twins(nn.Embedding):
        optimizer = treadle.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9)
        for is_tied in (False, True, False):
            optimizer.zero_grad(set_to_none=is_tied)
            rows = layer(treadle.tensor(TOKENS))
            (rows @ layer.weight.T if is_tied else rows).square().sum().backward()
            nn.utils.clip_grad_norm_(layer.parameters(), 1)
            optimizer.step()
        results.append([layer.weight, *treadle.autograd.grad(layer(treadle.tensor(TOKENS)).sum(), layer.weight)])
    assert_close(*results)


ROW_OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.5, "initial_accumulator_value": 0.25}),
    ("SparseAdam", {"lr": 0.1, "eps": 0.01, "maximize": True}),
]


def trained_rows(library, name, options):
    layer = library.nn.Embedding.from_pretrained(library.arange(18.0).view(9, 2).sin(), freeze=False, sparse=True)
    optimizer = getattr(library.optim, name)(layer.parameters(), **options)
    for tokens in (TOKENS, [2, 2], [4, 8]):
        optimizer.zero_grad()
        layer(library.tensor(tokens)).square().sum().backward()
        optimizer.step()
        assert layer.weight.grad.is_sparse
    state = optimizer.state[layer.weight]
    return [layer.weight.tolist(), *(state[key].tolist() for key in sorted(state) if key != "step")]


@pytest.mark.parametrize(("name", "options"), ROW_OPTIMIZERS)
def test_a_step_changes_only_the_named_rows(name, options):
    moved = treadle.tensor(trained_rows(treadle, name, options)[0]) != treadle.arange(18.0).view(9, 2).sin()
    assert moved.any(1).nonzero().flatten().tolist() == [0, 1, 2, 4, 7, 8]


@pytest.mark.peer
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(("name", "options"), ROW_OPTIMIZERS)
def test_steps_on_rows_are_pytorchs(name, options, torch):
    assert_close(*(treadle.tensor(trained_rows(library, name, options)) for library in (treadle, torch)))


def test_sparse_adam_refuses_a_dense_gradient():
    layer = nn.Embedding(9, 2)
    layer(treadle.tensor(TOKENS)).sum().backward()
    with pytest.raises(RuntimeError, match="SparseAdam: takes only sparse gradients"):
        treadle.optim.SparseAdam(layer.parameters()).step()


def test_a_gradient_is_dense_under_vmap_and_sparse_after_it():
    sparse, dense = twins(nn.Embedding)
    for layer in (sparse, dense):
        treadle.vmap(layer)(treadle.tensor(TOKENS)).square().sum().backward()
    assert_close(sparse.weight.grad, dense.weight.grad)
    sparse.zero_grad()
    sparse(treadle.tensor(TOKENS)).sum().backward()
    assert sparse.weight.grad.is_sparse


@pytest.mark.parametrize("layout", [treadle.sparse_coo, treadle.sparse_csr])
def test_a_sparse_buffer_is_saved_and_loaded(layout):
    saved, blank, file = nn.Module(), nn.Module(), io.BytesIO()
    saved.register_buffer("edges", example().to_sparse(layout=layout))
    blank.register_buffer("edges", treadle.zeros(3, 4).to_sparse(layout=layout))
    treadle.save(saved.state_dict(), file)
    blank.load_state_dict(treadle.load(io.BytesIO(file.getvalue())))
    assert (blank.edges.layout, blank.edges.to_dense().tolist()) == (layout, DENSE)


def test_the_older_spellings_of_a_graph_convolution():
    edges = treadle.sparse.FloatTensor(treadle.tensor(INDICES), treadle.tensor([1.0, 2, 3, 4, 5]), (3, 4))
    assert treadle.spmm(edges, treadle.eye(4)).tolist() == DENSE
