"""PyTorch's `SummaryWriter`."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import treadle
from treadle._C import summary
from treadle.utils.tensorboard import _graph, _projector
from treadle.utils.tensorboard._values import as_number, as_picture, as_tensor, bin_arguments, rendered
from treadle.utils.tensorboard.summary import hparams

__all__ = ["SummaryWriter"]


def _absent(name: str) -> Any:
    def method(self: SummaryWriter, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(
            f"SummaryWriter.{name} is absent from Treadle; docs/tensorboard.md lists what there is"
        )

    return method


class SummaryWriter:
    """Writes events to `log_dir`, by default runs/<date>_<host><comment>, for `tensorboard --logdir` to show.

    Each event is in its file when the call that adds it returns, so `max_queue` and `flush_secs` change nothing.
    Values may be tensors on any device, NumPy arrays, lists or numbers.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = log_dir or os.path.join(
            "runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        )
        self.purge_step, self.filename_suffix = purge_step, filename_suffix
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self._folder = Path(self.log_dir).absolute()
        self._lock = threading.Lock()
        #: By run: "" for this one, and a subfolder for each curve of `add_scalars`.
        self._files = {"": summary.Writer(self._folder, filename_suffix, purge_step)}

    def get_logdir(self) -> str | os.PathLike[str]:
        return self.log_dir

    def _file(self, run: str = "") -> summary.Writer:
        with self._lock:
            if run not in self._files:
                self._files[run] = summary.Writer(self._folder / run, self.filename_suffix)
            return self._files[run]

    def _add(self, values: bytes, step: Any, walltime: float | None, run: str = "") -> None:
        self._file(run).add(values, 0 if step is None else int(step), walltime)

    def _get_file_writer(self) -> SimpleNamespace:
        """Its `add_summary` takes what the module `summary` makes."""

        def add_summary(summary: bytes, global_step: int | None = None, walltime: float | None = None) -> None:
            self._add(summary, global_step, walltime)

        return SimpleNamespace(add_summary=add_summary, flush=self.flush)

    file_writer = property(_get_file_writer)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """One point of a curve. `new_style` stores it as a tensor, of float64 with `double_precision`."""
        if new_style:
            number = (
                as_tensor(scalar_value).cpu().reshape(()).to(treadle.float64 if double_precision else treadle.float32)
            )
            self._add(summary.plugin_tensor(tag, number, "scalars"), global_step, walltime)
        else:
            self._add(summary.scalar(tag, as_number(scalar_value)), global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Points of several curves in one chart. Each curve is a run of its own, in a subfolder."""
        walltime = time.time() if walltime is None else walltime
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}".replace("/..", "/__")
            self._add(summary.scalar(main_tag, as_number(value)), global_step, walltime, run)

    def add_tensor(self, tag: str, tensor: Any, global_step: int | None = None, walltime: float | None = None) -> None:
        """A tensor as it is, for programs that read the log."""
        self._add(summary.plugin_tensor(tag, as_tensor(tensor), "tensor"), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """How the finite `values` are spread. `bins` may also be a count, edges, or a rule of NumPy's like "auto"."""
        values = as_tensor(values)
        self._add(
            summary.histogram(tag, values, at_most=max_bins, **bin_arguments(values, bins)), global_step, walltime
        )

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: float,
        sum: float,
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """A histogram that is counted already. `bucket_limits` are the right edges."""
        totals = map(float, (min, max, num, sum, sum_squares))
        limits, counts = as_tensor(bucket_limits).tolist(), as_tensor(bucket_counts).tolist()
        self._add(summary.counted_histogram(tag, *totals, limits, counts), global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """An image of bytes, or of values from 0 to 1, whose dimensions `dataformats` names."""
        self._add(summary.image(tag, as_picture(img_tensor, dataformats)), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """A batch of images, eight to a row."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: int | None = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """A matplotlib figure, or a list of figures of one size, as an image."""
        figures = figure if isinstance(figure, list) else [figure]
        self.add_images(tag, treadle.stack([rendered(each, close) for each in figures]), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: int | None = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """One channel of samples from -1 to 1."""
        self._add(summary.audio(tag, as_tensor(snd_tensor), int(sample_rate)), global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        """Text, which TensorBoard shows as Markdown."""
        self._add(summary.text(f"{tag}/text_summary", text_string), global_step, walltime)

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """The ops that `model` calls on the input, or on a tuple of them, in evaluation mode and grouped by module."""
        program = model if isinstance(model, treadle.jit.Program) else _graph.traced(model, input_to_model)
        if verbose:
            print(program.code)
        self._file().add_program(program, _graph.scope_labels(model))

    def add_embedding(
        self,
        mat: Any,
        metadata: Sequence[Any] | None = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """The rows of `mat` as points for the projector, each with a label, or a row of labels, and a picture."""
        images = None if label_img is None else as_tensor(label_img)
        step = int(global_step or 0)
        _projector.write_embedding(self._folder, tag, step, as_tensor(mat), metadata, metadata_header, images)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Precision against recall, for `labels` of 0 or 1 and `predictions` from 0 to 1."""
        shares = None if weights is None else as_tensor(weights)
        rows = summary.precision_and_recall(as_tensor(labels), as_tensor(predictions), shares, min(num_thresholds, 127))
        self._add(summary.pr_curve(tag, rows), global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Such a curve from one value of each kind for each threshold."""
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        rows = treadle.stack([as_tensor(row).cpu().float() for row in (*counts, precision, recall)])
        self._add(summary.pr_curve(tag, rows), global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """A row of the table of hyperparameters, with its results, as a run in the subfolder `run_name`."""
        parts = hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        results = [summary.scalar(name, as_number(value)) for name, value in metric_dict.items()]
        with SummaryWriter(self._folder / (run_name or str(time.time()))) as run:
            for part in parts + results:
                run._add(part, global_step, None)

    add_custom_scalars = _absent("add_custom_scalars")
    add_custom_scalars_marginchart = _absent("add_custom_scalars_marginchart")
    add_custom_scalars_multilinechart = _absent("add_custom_scalars_multilinechart")
    add_image_with_boxes = _absent("add_image_with_boxes")
    add_mesh = _absent("add_mesh")
    add_onnx_graph = _absent("add_onnx_graph")
    add_video = _absent("add_video")

    def flush(self) -> None:
        """Starts the files on their way to the disk. Only readers on other machines need that."""
        for file in list(self._files.values()):
            file.flush()

    def close(self) -> None:
        """Closes the files. A later event starts a new one."""
        with self._lock:
            while self._files:
                self._files.popitem()[1].close()

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()
