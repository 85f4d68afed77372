"""Forms of ops that only rearrange their arguments, under both libraries."""


def test_tensor_split_takes_a_tensor(lib):
    x = lib.arange(5)
    assert [part.tolist() for part in x.tensor_split(lib.tensor([1, 4]))] == [[0], [1, 2, 3], [4]]
    assert [part.tolist() for part in x.tensor_split(lib.tensor(2))] == [[0, 1, 2], [3, 4]]


def test_a_pool_that_always_gives_indices(lib):
    x = lib.tensor([[[1.0, 3, 4, 2]]])
    for name in ("max_pool1d_with_indices", "adaptive_max_pool1d_with_indices"):
        assert [part.tolist() for part in getattr(lib.nn.functional, name)(x, 2)] == [[[[3, 4]]], [[[1, 2]]]]


def test_a_new_tensor_with_strides(lib):
    x = lib.ones(1, dtype=lib.int16).new_empty_strided((2, 3), (1, 2))
    assert (x.dtype, x.shape, x.stride()) == (lib.int16, (2, 3), (1, 2))


def test_both_triangles_of_a_cholesky_factor_get_a_gradient(lib):
    factor = lib.tensor([[1.0, 0], [0, 2]], requires_grad=True)
    for result in (lib.cholesky_inverse(factor), lib.cholesky_solve(lib.eye(2), factor)):
        assert lib.autograd.grad(result.sum(), factor)[0].tolist() == [[-2, -1], [-0.5, -0.25]]
