"""Nested containers as a list of their leaves and a description of the rest."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

PyTree = Any
Context = Any
_IsLeaf = Callable[[PyTree], bool] | None


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: Callable[[Any], tuple[list[Any], Context]]
    unflatten_fn: Callable[[Iterable[Any], Context], Any]
    flatten_with_keys_fn: Callable[[Any], tuple[list[Any], Context]] | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: Any,
    unflatten_fn: Any,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Any = None,
    from_dumpable_context: Any = None,
    flatten_with_keys_fn: Any = None,
) -> None:
    """The three arguments on serialising serve `treespec_dumps`, which is absent."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


@dataclasses.dataclass(frozen=True)
class MappingKey:
    key: Any


def _dict_flatten(mapping: Any) -> tuple[list[Any], Context]:
    return list(mapping.values()), list(mapping)


def _dict_flatten_with_keys(mapping: Any) -> tuple[list[tuple[MappingKey, Any]], Context]:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping)


def _dict_unflatten(values: Iterable[Any], keys: Context) -> dict[Any, Any]:
    return dict(zip(keys, values))


register_pytree_node(tuple, lambda items: (list(items), None), lambda items, _: tuple(items))
register_pytree_node(list, lambda items: (list(items), None), lambda items, _: list(items))
register_pytree_node(collections.namedtuple, lambda items: (list(items), type(items)), lambda items, cls: cls(*items))
register_pytree_node(collections.deque, lambda items: (list(items), items.maxlen), collections.deque)
register_pytree_node(dict, _dict_flatten, _dict_unflatten)
register_pytree_node(
    collections.OrderedDict, _dict_flatten, lambda values, keys: collections.OrderedDict(zip(keys, values))
)
register_pytree_node(
    collections.defaultdict,
    lambda mapping: (list(mapping.values()), [mapping.default_factory, list(mapping)]),
    lambda values, context: collections.defaultdict(context[0], zip(context[1], values)),
)


def _get_node_type(tree: PyTree) -> Any:
    cls = type(tree)
    is_named = cls not in SUPPORTED_NODES and isinstance(tree, tuple) and hasattr(cls, "_fields")
    return collections.namedtuple if is_named else cls


class TreeSpec:
    """A container's type, what else rebuilds it, and its children. A leaf has the type None."""

    def __init__(self, type: Any, context: Context, children_specs: list[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, children_specs
        self.num_children = len(children_specs)
        self.num_leaves: int = 1 if type is None else sum(child.num_leaves for child in children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"unflatten: the tree has {self.num_leaves} leaves, but {len(leaves)} were given")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that stand where this has leaves."""
        if self.is_leaf():
            return [tree]
        if _get_node_type(tree) is not self.type:
            raise ValueError(f"the trees differ: expected a {self.type.__name__}, but got a {type(tree).__name__}")
        if self.type is dict and tree.keys() == set(self.context):
            tree = {key: tree[key] for key in self.context}
        children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
        if (len(children), context) != (self.num_children, self.context):
            raise ValueError(f"the trees differ in the length or the keys of a {self.type.__name__}")
        return [part for spec, child in zip(self.children_specs, children) for part in spec.flatten_up_to(child)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    def __repr__(self) -> str:
        return "*" if self.is_leaf() else f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])


def tree_flatten(tree: PyTree, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _flatten_into(leaves, tree, is_leaf)


def _flatten_into(leaves: list[Any], tree: PyTree, is_leaf: _IsLeaf) -> TreeSpec:
    node = SUPPORTED_NODES.get(_get_node_type(tree))
    if node is None or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return LeafSpec()
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [_flatten_into(leaves, child, is_leaf) for child in children])


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: _IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_only(kinds: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    """`kinds` is what `isinstance` takes, or a predicate."""
    chosen = kinds if callable(kinds) and not isinstance(kinds, type) else lambda leaf: isinstance(leaf, kinds)
    return tree_map(lambda leaf: func(leaf) if chosen(leaf) else leaf, tree, is_leaf=is_leaf)
