"""Seeded random programs of views, writes, arithmetic, reductions and reads, as Python source.

Each statement is written twice, for a tensor library and for NumPy. The NumPy one runs as the program is written, which
tells what may come next. Given a device and a range of seeds, the script prints a digest of each program's reads.
"""

import hashlib
import math
import random
import sys

import numpy as np

FLOATS = ["float16", "float32", "float32", "float32", "float64"]
DTYPES = ["bool", "uint8", "int32", "int64", *FLOATS]
SIZES = [1, 2, 3, 3, 4, 4, 5, 8, 17]
#: Longer than a tile, in each of the ways that a reduction can run.
LARGE_SHAPES = [(9001,), (3, 2500), (2500, 3), (70, 70), (5, 300, 7)]
MAX_ELEMENTS = 40_000


def data(seed, shape, dtype):
    low, high = {"bool": (0, 2), "uint8": (0, 200)}.get(dtype, (-9, 10))
    values = np.random.default_rng(seed).integers(low, high, shape)
    return np.array(values / 4 if dtype in FLOATS else values, dtype)


class Program:
    """`kind` is "exact" (NumPy must agree), "rounding" (with ops that it rounds differently) or "gradient"."""

    def __init__(self, seed, kind, steps=40, shares_memory=True):
        self.rng, self.kind, self.shares_memory = random.Random(seed), kind, shares_memory
        self.lines, self.tensors, self.arrays, self.expected = [], [], [], []
        self.scope = {"np": np, "data": data, "read": lambda x: self.expected.append(np.array(x))}
        moves = [self.view] * 5 + [self.write] * 4 + [self.elementwise] * 6 + [self.reduce] * 3
        moves += [self.create, self.join, self.drop, self.drop]
        if kind != "gradient":
            moves += [self.cast, self.cast, self.read, self.share]
        if kind != "exact":
            moves += [self.rounding] * 4
        with np.errstate(all="ignore"):
            self.create()
            for _ in range(steps):
                self.rng.choice(moves)()
        self.rng.shuffle(self.tensors)
        for name in self.tensors + self.arrays:
            self.emit(f"read({name})")

    def __str__(self):
        return "\n".join(self.lines)

    def run(self, torch, device="cpu"):
        """What the program reads, and its leaves."""
        reads, leaves = [], []

        def read(x):
            if self.kind != "gradient":
                x = np.array(x if isinstance(x, np.ndarray) else x.detach().cpu().clone().numpy())
            reads.append(x)

        def new(array):
            tensor = torch.tensor(array, device=device)
            if self.kind == "gradient" and (not leaves or array.size % 3):
                leaves.append(tensor.requires_grad_())
                return tensor.clone()
            return tensor

        exec(str(self), {"torch": torch, "data": data, "read": read, "new": new})
        return reads, leaves

    def emit(self, line, numpy_line=None):
        self.lines.append(line)
        exec(numpy_line or line, self.scope)

    def define(self, expression, numpy_expression=None, names=None):
        name = f"{'t' if names is None else 'a'}{len(self.lines)}"
        self.emit(f"{name} = {expression}", f"{name} = {numpy_expression or expression}")
        (self.tensors if names is None else names).append(name)

    def compute(self, expression, numpy_expression, dtype):
        """Defines a tensor with row-major memory of its own."""
        self.define(f"({expression}).contiguous()", f"np.array({numpy_expression}, '{dtype}', order='C')")

    def pick(self, condition=lambda x: True):
        """A tensor, recent ones first, and NumPy's array for it."""
        names = [name for name in self.tensors if condition(self.scope[name])]
        name = names[-min(len(names), 1 + int(self.rng.expovariate(0.4)))] if names else None
        return name, self.scope.get(name)

    def operand_for(self, x, within=False):
        """A tensor with the dtype of `x` that broadcasts with it, or with `within` to it, in both spellings."""

        def fits(y):
            try:
                shape = np.broadcast_shapes(x.shape, y.shape)
            except ValueError:
                return False
            return (shape == x.shape if within else math.prod(shape) <= MAX_ELEMENTS) and can_cast(y, x.dtype.name)

        name, y = self.pick(fits)
        if within and np.may_share_memory(x, y):
            return f"{name}.to(torch.{x.dtype}).clone()", f"{name}.astype('{x.dtype}')"
        return f"{name}.to(torch.{x.dtype})", f"{name}.astype('{x.dtype}')"

    def fresh(self):
        shape = tuple(self.rng.choices(SIZES, k=self.rng.randint(1, 3)))
        if self.kind == "gradient":
            return f"data({self.rng.randrange(999)}, {shape}, 'float64')"
        shape = self.rng.choice(LARGE_SHAPES) if self.rng.random() < 0.25 else shape
        return f"data({self.rng.randrange(999)}, {shape}, '{self.rng.choice(DTYPES)}')"

    def create(self):
        values = self.fresh()
        self.define(f"new({values})", values)

    def view(self):
        name, x = self.pick()
        rng = self.rng
        at = rng.randint(0, x.ndim)
        choices = [(f"{name}.unsqueeze({at})", f"np.expand_dims({name}, {at})")] if x.ndim < 4 else []
        if x.ndim < 4 and 3 * x.size <= MAX_ELEMENTS:
            choices.append((f"{name}.expand{(3, *x.shape)}", f"np.broadcast_to({name}, {(3, *x.shape)})"))
        if x.ndim and x.size:
            dim, order = rng.randrange(x.ndim), rng.sample(range(x.ndim), x.ndim)
            start, before = rng.randrange(x.shape[dim]), ":, " * dim
            stop = rng.choice(["", rng.randint(start, x.shape[dim])])
            rows = rng.choice([n for n in (1, 2, 3, 4, 5) if x.size % n == 0])
            choices += [
                (f"{name}[{before}{start // 2}:{stop}:{rng.choice([1, 1, 2, 3])}]",),
                (f"{name}[{before}{start // 2}:]",),
                (f"{name}[{before}{start}, ...]",),
                (f"{name}.permute({order})", f"{name}.transpose({order})"),
                (f"{name}.reshape({rows}, -1)",),
            ]
        if x.ndim == 2 and x.shape[0] == x.shape[1]:
            choices.append((f"{name}.diagonal()", f"np.einsum('ii->i', {name})"))
        if choices:
            self.define(*rng.choice(choices))

    def write(self):
        name, x = self.pick(lambda x: x.flags.writeable)
        if name is None:
            return
        (y, numpy_y), k = self.operand_for(x, within=True), self.rng.randint(0, 5)
        choices = [
            (f"{name}.copy_({y})", f"{name}[...] = {numpy_y}"),
            (f"{name}.fill_({k})", f"{name}[...] = {k}"),
            (f"{name} += {y}", f"{name} += {numpy_y}"),
            (f"{name}.mul_({y})", f"{name} *= {numpy_y}"),
        ]
        if x.dtype != bool:
            choices += [
                (f"{name} -= {k}",),
                (f"{name}.mul_({k}).add_({y})", f"{name} *= {k}; {name} += {numpy_y}"),
                (f"{name}[...] = {name} * 2 + {y}", f"{name}[...] = {name} * 2 + {numpy_y}"),
                (f"{name}.masked_fill_({y} > 1, {k})", f"np.copyto({name}, {k}, where={numpy_y} > 1)"),
            ]
            if x.ndim and len(x) > 1:
                choices += [(f"{name}[1:] = {name}[:-1] + 1",), (f"{name}[::2] *= {k}",)]
            if x.ndim == 2 and x.shape[0] == x.shape[1]:
                choices.append((f"{name}[...] = {name}.T - {name}",))
        self.emit(*self.rng.choice(choices))

    def elementwise(self):
        name, x = self.pick()
        (y, numpy_y), k, dtype = self.operand_for(x), self.rng.randint(1, 5), x.dtype.name
        forms = ["{x} + {y}", "{x} * {y}", "{lib}.maximum({x}, {y})", "{lib}.where({x} > {y}, {x}, {y} * {y})"]
        if dtype != "bool":
            forms += ["{x} - {y}", "-{x}", "abs({x})", "{x} * {k} + {y}", "{k} - {x}", "{x} + 0"]
        if dtype in FLOATS:
            forms += ["{x} / (abs({y}) + 1)", "{x} / 4", "{lib}.floor({x})"]
        elif dtype != "bool":
            forms += ["{x} // {k}", "{x} % {k}", "{x} ^ {y}"]
        form = self.rng.choice(forms)
        if self.kind != "gradient" and self.rng.random() < 0.1:
            form, dtype = "{x} <= {y}", "bool"
        ours = name
        if self.kind == "gradient" and self.rng.random() < 0.8:  # or else later writes spoil most backward passes
            ours, y = f"{name}.clone()", f"{y}.clone()"
        self.compute(form.format(lib="torch", x=ours, y=y, k=k), form.format(lib="np", x=name, y=numpy_y, k=k), dtype)

    def over(self, x):
        """Dimensions to reduce, in both spellings."""
        dims = tuple(sorted(self.rng.sample(range(x.ndim), self.rng.choice([1, self.rng.randint(1, x.ndim)]))))
        keep = self.rng.random() < 0.6
        return f"({dims}, keepdim={keep})", f"({dims}, keepdims={keep})"

    def reduce(self):
        name, x = self.pick(lambda x: x.ndim and x.size)
        if name is None:
            return
        (over, numpy_over), dtype, dim = self.over(x), x.dtype.name, self.rng.randrange(x.ndim)
        ours = f"{name}.clone()" if self.kind == "gradient" else name
        choices = [
            (f"({ours}.amax{over} + {ours}.amin{over})", f"{name}.max{numpy_over} + {name}.min{numpy_over}", dtype)
        ]
        if dtype not in FLOATS:
            choices += [(f"{name}.sum{over}", f"{name}.astype('int64').sum{numpy_over}", "int64")] * 2
        elif self.kind != "exact" or sums_exactly(x):
            choices += [(f"{name}.sum{over}", f"{name}.astype('float64').sum{numpy_over}", dtype)] * 3
        if self.kind != "gradient" and dtype != "bool":
            choices.append((f"{name}.argmax({dim})", f"{name}.argmax({dim})", "int64"))
            choices.append((f"{name} - {name}.amax({dim}, True)", f"{name} - {name}.max({dim}, keepdims=True)", dtype))
        self.compute(*self.rng.choice(choices))

    def rounding(self):
        """NumPy only keeps track of the shape."""
        name, x = self.pick(lambda x: x.dtype.name in FLOATS and x.ndim and x.size)
        if name is None:
            return
        dim = self.rng.choice([-1, self.rng.randrange(x.ndim)])
        forms = [
            "{x}.sin()",
            "{x}.tanh() * 0.3 + {x}",
            "({x} * {x} + 0.1).log()",
            "{x} * 0.7 + 1 / 3",
            "{x}.sigmoid() + 1",
        ]
        forms += ["{x} - {x}.mean({dim}, True)", "{x} / ({x}.square().sum({dim}, True) + 1).sqrt()", "{x} * {x}.mean()"]
        forms += ["({x} - {x}.amax({dim}, True)).exp() / 3"]
        ours = f"{name}.clone()" if self.kind == "gradient" else name
        self.compute(self.rng.choice(forms).format(x=ours, dim=dim), name, x.dtype.name)

    def join(self):
        name, x = self.pick(lambda x: x.ndim and 2 * x.size <= MAX_ELEMENTS)
        if name is not None:
            dim = self.rng.randrange(x.ndim)
            parts = f"([{name} * {name}, {name}], {dim})" if self.kind != "gradient" else f"([-{name}, {name}], {dim})"
            self.compute(f"torch.cat{parts}", f"np.concatenate{parts}", x.dtype.name)

    def cast(self):
        name, x = self.pick()
        dtype = self.rng.choice(DTYPES)
        if dtype != x.dtype and can_cast(x, dtype):
            self.compute(f"{name}.to(torch.{dtype})", name, dtype)

    def share(self):
        if not self.shares_memory:
            return
        choice = self.rng.randrange(6 if self.arrays else 2)
        array = self.rng.choice(self.arrays) if self.arrays else None
        if choice == 0:
            self.define(self.fresh(), names=self.arrays)
            self.define(f"torch.from_numpy({self.arrays[-1]})", self.arrays[-1])
        elif choice == 1 and (name := self.pick(lambda x: x.flags.writeable)[0]):
            self.define(f"{name}.numpy()", name, self.arrays)
        elif choice in (2, 3):
            self.emit(f"{array}.flat[::2] = {self.rng.randint(0, 7)}")
        elif choice == 4:
            self.emit(f"read({array})")
        elif choice == 5:
            self.arrays.remove(array)
            self.emit(f"del {array}")

    def read(self):
        self.emit(f"read({self.rng.choice(self.tensors)})")

    def drop(self):
        while len(self.tensors) > 2 and self.rng.random() < 0.7:
            self.emit(f"del {self.tensors.pop(self.rng.randrange(len(self.tensors) - 1))}")


def can_cast(x, dtype):
    """A float outside an integer's range has no defined conversion, and float64 may be rounded twice to float16."""
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        return bool(np.all((x >= 0 if dtype == "uint8" else x > -999) & (x < 200)))
    return dtype != "float16" or x.dtype.itemsize < 8


def sums_exactly(x):
    """Whether every order of addition gives the same result."""
    scaled = x.astype(np.float64) * 16
    return bool(np.all(scaled == np.round(scaled)) and np.abs(scaled).sum() < 2**24)


def digest(reads):
    """Of every bit, but for the sign and payload of a NaN."""
    canonical = (np.where(np.isnan(x), np.nan, x) if x.dtype.kind == "f" else x for x in reads)
    return hashlib.sha256(b"".join(x.tobytes() for x in canonical)).hexdigest()


def digests(torch, device, seeds):
    return [digest(Program(seed, "rounding", shares_memory=device == "cpu").run(torch, device)[0]) for seed in seeds]


if __name__ == "__main__":
    import treadle

    print(*digests(treadle, sys.argv[1], range(int(sys.argv[2]), int(sys.argv[3]))))
