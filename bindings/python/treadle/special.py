"""Special functions, with PyTorch's names and arguments."""

from treadle._C import function as _function
from treadle._C.special import *  # noqa: F403

# These are ops of the top level too.
digamma = psi = _function.digamma
erf = _function.erf
erfc = _function.erfc
erfinv = _function.erfinv
exp2 = _function.exp2
expit = _function.sigmoid
expm1 = _function.expm1
gammainc = _function.igamma
gammaincc = _function.igammac
gammaln = _function.lgamma
i0 = _function.i0
log1p = _function.log1p
log_softmax = _function.log_softmax
logit = _function.logit
logsumexp = _function.logsumexp
multigammaln = _function.mvlgamma
polygamma = _function.polygamma
round = _function.round
sinc = _function.sinc
softmax = _function.softmax
xlogy = _function.xlogy
