"""How Treadle says that it lacks a name of another library."""

from __future__ import annotations

from types import FrameType


def absence(name: str, page: str = "pytorch.md") -> str:
    return f"Treadle does not have {name}; docs/{page} says what it has and what it lacks."


def is_import_statement(caller: FrameType) -> bool:
    """Whether the frame that called a finder is importing the module, and not just asking for it with `find_spec`."""
    return caller.f_back is not None and caller.f_back.f_code.co_name == "_find_and_load_unlocked"


def compiled_against_pytorch(path: str) -> str:
    return (
        f"{path} was compiled against PyTorch's C++ libraries, which Treadle does not have, so it cannot be loaded; "
        "docs/libraries.md says what runs."
    )
