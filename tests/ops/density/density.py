"""The fused log_prob of each scalar family."""

from ops import WIDE_FLOATS, Input, Op, normal, positive, uniform


def between(low, high, **options):
    return lambda *shape: uniform(*shape, low=low, high=high, **options)


def whole(low, high):
    return lambda *shape: Input(shape, lambda rng, s, _: rng.integers(low, high, s), grad=False)


def record(family, value, **parameters):
    def call(t, x, *given):
        named = dict(zip(parameters, given, strict=True))
        return getattr(t.distributions, family)(**named).log_prob(x)

    def arguments(own, theirs):
        return (value(*own), *(draw(*theirs) for draw in parameters.values()))

    return Op(
        f"{family}.log_prob.{list(parameters)[-1]}",
        call,
        [arguments((3, 7), (3, 7)), arguments((37,), ()), arguments((4, 1), (5,))],
        WIDE_FLOATS,
        errors=[arguments((3,), (4,))],
        # PyTorch's strides and its treatment of empty values follow from each chain of ops.
        skip=["strides", "degenerate"],
    )


UNIT = between(0.1, 0.9)

OPS = [
    *(record(name, normal, loc=normal, scale=positive) for name in ("Normal", "Cauchy", "Laplace")),
    *(record(name, positive, scale=positive) for name in ("HalfNormal", "HalfCauchy")),
    record("LogNormal", positive, loc=normal, scale=positive),
    record("StudentT", normal, df=positive, loc=normal, scale=positive),
    record("Uniform", between(0, 1, grad=False), low=between(-2, -1), high=between(2, 3)),
    record("Exponential", positive, rate=positive),
    record("Gamma", positive, concentration=positive, rate=positive),
    record("Beta", UNIT, concentration1=positive, concentration0=positive),
    record("Bernoulli", whole(0, 2), probs=UNIT),
    record("Bernoulli", whole(0, 2), logits=normal),
    record("Binomial", whole(0, 4), total_count=whole(3, 7), probs=UNIT),
    record("Binomial", whole(0, 4), total_count=whole(3, 7), logits=normal),
    record("Gumbel", between(-1, 3), loc=UNIT, scale=positive),
    record("Weibull", positive, scale=positive, concentration=positive),
    record("Pareto", between(1, 9), scale=UNIT, alpha=positive),
    record("InverseGamma", positive, concentration=positive, rate=positive),
    record("FisherSnedecor", positive, df1=positive, df2=positive),
    record("Kumaraswamy", UNIT, concentration1=positive, concentration0=positive),
    record("Geometric", whole(0, 6), probs=UNIT),
    record("Geometric", whole(0, 6), logits=normal),
    record("NegativeBinomial", whole(0, 6), total_count=positive, probs=UNIT),
    record("NegativeBinomial", whole(0, 6), total_count=positive, logits=normal),
    record("Poisson", whole(0, 6), rate=positive),
]
