"""Summaries that a writer's `file_writer` takes. Loggers use it to keep hyperparameters in their own run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle._C import summary as _native
from treadle.utils.tensorboard._values import as_setting

__all__ = ["hparams"]


def hparams(
    hparam_dict: Mapping[str, Any],
    metric_dict: Mapping[str, Any],
    hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
) -> list[bytes]:
    """The experiment, the start of its session and the end."""
    settings = {name: as_setting(name, value) for name, value in hparam_dict.items() if value is not None}
    domains = {
        name: [as_setting(name, value) for value in values] for name, values in (hparam_domain_discrete or {}).items()
    }
    return _native.hyperparameters(settings, domains, list(metric_dict))
