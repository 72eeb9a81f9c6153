"""Functions on all of a model's parameters at once."""

from steppe.nn.utils import parametrizations as parametrizations
from steppe.nn.utils import parametrize as parametrize
from steppe.nn.utils import rnn as rnn
from steppe.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_
from steppe.nn.utils.clip_grad import clip_grad_value_ as clip_grad_value_
from steppe.nn.utils.clip_grad import clip_grads_with_norm_ as clip_grads_with_norm_
from steppe.nn.utils.clip_grad import get_total_norm as get_total_norm
from steppe.nn.utils.convert_parameters import parameters_to_vector as parameters_to_vector
from steppe.nn.utils.convert_parameters import vector_to_parameters as vector_to_parameters
from steppe.nn.utils.fusion import *  # noqa: F403
from steppe.nn.utils.init import skip_init as skip_init
from steppe.nn.utils.spectral_norm import remove_spectral_norm as remove_spectral_norm
from steppe.nn.utils.spectral_norm import spectral_norm as spectral_norm
from steppe.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm
from steppe.nn.utils.weight_norm import weight_norm as weight_norm

clip_grad_norm = clip_grad_norm_  # its older name
