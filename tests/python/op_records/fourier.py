import numpy as np
import scipy.fft
import scipy.signal

from . import COMPLEX, FULL, Device, DType, Op, T, case, inexact, raises

REAL_SIGNALS = ("int32", *FULL)
SIGNALS = REAL_SIGNALS + COMPLEX


def transform(name, cases, errors=()):
    def reference(x, *args, dim=None, **kwargs):
        where = {} if dim is None else {"axes" if name[-1] in "2n" else "axis": dim}
        return getattr(scipy.fft, name)(x, *args, **where, **kwargs)

    dtypes = REAL_SIGNALS if name.startswith(("rfft", "ihfft")) else SIGNALS
    return Op(f"fft.{name}", inexact(reference), cases, dtypes, errors, tolerance=4, has_own_strides=True)


ALONG_ONE = [
    case(T(8)),
    case(T(5, 7), norm="ortho"),
    case(T(2, 6, 9), dim=1, norm="forward"),
    case(T(3, 5), 4),
    case(T(4, 2), 7, dim=0),
    case(T(0, 4)).differs("MKL refuses an empty batch"),
]
ALONG_ONE_ERRORS = [
    raises(RuntimeError, "at least 1 point", T(4), 0),
    raises(RuntimeError, "`norm`", T(4), norm="unit"),
    raises(IndexError, "no dimensions", T()),
]
OVER_MANY = [case(T(2, 3, 4)), case(T(3, 4, 2), (4, 3), dim=(1, 0), norm="ortho"), case(T(2, 3, 5), (2, 5))]
OVER_MANY_ERRORS = [
    raises(RuntimeError, "twice", T(4, 4), dim=(0, 0)),
    raises(RuntimeError, "same length", T(4, 4), (4,), dim=(0, 1)),
]


def stft(x, n_fft, hop_length=None, window=None, center=True, normalized=False, onesided=None, return_complex=True):
    window = np.ones(n_fft) if window is None else window
    window = np.pad(window, ((n_fft - len(window)) // 2, (n_fft - len(window) + 1) // 2))
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2 * center,) * 2], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, -1)[..., :: hop_length or n_fft // 4, :] * window
    spectra = np.fft.fft(frames, norm="ortho" if normalized else None).swapaxes(-1, -2)
    return spectra if onesided is False or np.iscomplexobj(x) else spectra[..., : n_fft // 2 + 1, :]


def there_and_back(torch, x, window, **options):
    spectra = torch.stft(x, 8, window=window, return_complex=True, **options)
    return torch.istft(spectra, 8, window=window, length=x.size(-1), return_complex=x.is_complex(), **options)


def window(path, scipy_name, *parameters, **options):
    """`parameters` are SciPy's for what `options` say."""

    def reference(length, periodic=None, sym=True, **_options):
        is_symmetric = sym if path.startswith("signal") else periodic is False
        return getattr(scipy.signal.windows, scipy_name)(length, *parameters, sym=is_symmetric).astype(float)

    other = {"sym": False} if path.startswith("signal") else {"periodic": False}
    there = {"dtype": DType(), "device": Device(), **options}
    cases = [case(n, **there) for n in (0, 1, 6)] + [case(7, **other, **there)]
    kind = ValueError if path.startswith("signal") else RuntimeError
    return Op(path, reference, cases, FULL, [raises(kind, "at least 0", -1, **options)])


OPS = [
    *(transform(name, ALONG_ONE, ALONG_ONE_ERRORS) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")),
    *(
        transform(kind + rank, OVER_MANY, OVER_MANY_ERRORS)
        for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for rank in "2n"
    ),
    *(
        Op(
            f"fft.{name}",
            lambda n, d=1.0, name=name, **_options: getattr(np.fft, name)(n, d),
            [case(n, *d, dtype=DType(), device=Device()) for n, *d in [(5,), (6, 0.25), (1,)]],
            FULL,
        )
        for name in ("fftfreq", "rfftfreq")
    ),
    *(
        Op(
            f"fft.{name}",
            getattr(np.fft, name),
            [case(T(4, 5)), case(T(3, 5, 2), (1, 0)), case(T(0, 3), 1)],
            SIGNALS,
            has_own_strides=True,
        )
        for name in ("fftshift", "ifftshift")
    ),
    Op(
        "stft",
        stft,
        [
            case(T(20), 8, return_complex=True),
            case(T(2, 17), 7, 3, window=T(7), center=False, normalized=True, onesided=False, return_complex=True),
        ],
        FULL + COMPLEX,
        [
            raises(RuntimeError, "return_complex", T(20), 8),
            raises(RuntimeError, "only 4 samples", T(4), 8, center=False, return_complex=True),
        ],
        tolerance=4,
        has_own_strides=True,
    ),
    Op(
        "istft",
        lambda x, window, **_options: x,
        [
            case(T(21), T(8, low=0.5, high=1)),
            case(T(2, 18), T(6, low=0.5, high=1), hop_length=3, win_length=6, normalized=True),
        ],
        FULL,
        [raises(RuntimeError, "no window covers", T(20), T.of(np.zeros(8)))],
        call=there_and_back,
        tolerance=4,
    ),
    *(window(f"{name}_window", name) for name in ("hann", "hamming", "blackman", "bartlett")),
    window("kaiser_window", "kaiser", 12),
    *(window(f"signal.windows.{name}", name) for name in ("hann", "hamming", "blackman", "bartlett", "nuttall")),
    window("signal.windows.cosine", "cosine"),
    window("signal.windows.kaiser", "kaiser", 3, beta=3),
    window("signal.windows.gaussian", "gaussian", 2, std=2),
    window("signal.windows.exponential", "exponential", None, 2, tau=2),
    window("signal.windows.general_hamming", "general_hamming", 0.6, alpha=0.6),
    window("signal.windows.general_cosine", "general_cosine", [0.5, 0.3, 0.1], a=[0.5, 0.3, 0.1]),
]
