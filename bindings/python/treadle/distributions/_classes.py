from treadle import Tensor
from treadle.distributions.categorical import Categorical
from treadle.distributions.distribution import Distribution


class OverClasses(Distribution):
    """A distribution of vectors with an element for each class of a `Categorical`."""

    arg_constraints = Categorical.arg_constraints
    probs = property(lambda self: self._categorical.probs)
    logits = property(lambda self: self._categorical.logits)
    param_shape = property(lambda self: self._categorical.param_shape)
    _param = property(lambda self: self._categorical._param)

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], validate_args=False)
        self._validate_args = self._categorical._validate_args
