"""Probability distributions, with PyTorch's interface."""

from steppe.distributions import _kl_scalar as _kl_scalar
from steppe.distributions import constraints as constraints
from steppe.distributions import transforms as transforms
from steppe.distributions import utils as utils
from steppe.distributions.bernoulli import Bernoulli as Bernoulli
from steppe.distributions.beta import Beta as Beta
from steppe.distributions.binomial import Binomial as Binomial
from steppe.distributions.categorical import Categorical as Categorical
from steppe.distributions.cauchy import Cauchy as Cauchy
from steppe.distributions.chi2 import Chi2 as Chi2
from steppe.distributions.constraint_registry import biject_to as biject_to
from steppe.distributions.constraint_registry import transform_to as transform_to
from steppe.distributions.continuous_bernoulli import ContinuousBernoulli as ContinuousBernoulli
from steppe.distributions.dirichlet import Dirichlet as Dirichlet
from steppe.distributions.distribution import Distribution as Distribution
from steppe.distributions.exp_family import ExponentialFamily as ExponentialFamily
from steppe.distributions.exponential import Exponential as Exponential
from steppe.distributions.fishersnedecor import FisherSnedecor as FisherSnedecor
from steppe.distributions.gamma import Gamma as Gamma
from steppe.distributions.generalized_pareto import GeneralizedPareto as GeneralizedPareto
from steppe.distributions.geometric import Geometric as Geometric
from steppe.distributions.gumbel import Gumbel as Gumbel
from steppe.distributions.half_cauchy import HalfCauchy as HalfCauchy
from steppe.distributions.half_normal import HalfNormal as HalfNormal
from steppe.distributions.independent import Independent as Independent
from steppe.distributions.inverse_gamma import InverseGamma as InverseGamma
from steppe.distributions.kl import kl_divergence as kl_divergence
from steppe.distributions.kl import register_kl as register_kl
from steppe.distributions.kumaraswamy import Kumaraswamy as Kumaraswamy
from steppe.distributions.laplace import Laplace as Laplace
from steppe.distributions.lkj_cholesky import LKJCholesky as LKJCholesky
from steppe.distributions.log_normal import LogNormal as LogNormal
from steppe.distributions.logistic_normal import LogisticNormal as LogisticNormal
from steppe.distributions.lowrank_multivariate_normal import (
    LowRankMultivariateNormal as LowRankMultivariateNormal,
)
from steppe.distributions.mixture_same_family import MixtureSameFamily as MixtureSameFamily
from steppe.distributions.multinomial import Multinomial as Multinomial
from steppe.distributions.multivariate_normal import MultivariateNormal as MultivariateNormal
from steppe.distributions.negative_binomial import NegativeBinomial as NegativeBinomial
from steppe.distributions.normal import Normal as Normal
from steppe.distributions.one_hot_categorical import OneHotCategorical as OneHotCategorical
from steppe.distributions.one_hot_categorical import (
    OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough,
)
from steppe.distributions.pareto import Pareto as Pareto
from steppe.distributions.poisson import Poisson as Poisson
from steppe.distributions.relaxed_bernoulli import RelaxedBernoulli as RelaxedBernoulli
from steppe.distributions.relaxed_categorical import (
    RelaxedOneHotCategorical as RelaxedOneHotCategorical,
)
from steppe.distributions.studentT import StudentT as StudentT
from steppe.distributions.transformed_distribution import (
    TransformedDistribution as TransformedDistribution,
)
from steppe.distributions.transforms import *  # noqa: F403
from steppe.distributions.uniform import Uniform as Uniform
from steppe.distributions.von_mises import VonMises as VonMises
from steppe.distributions.weibull import Weibull as Weibull
from steppe.distributions.wishart import Wishart as Wishart

# Packages such as Pyro wrap each name that is listed here.
__all__ = [name for name, item in list(vars().items()) if name[0] != "_" and callable(item)]
