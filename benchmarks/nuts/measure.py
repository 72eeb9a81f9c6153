"""Times the samplers and the gradients of one model."""

CHAINS, WARMUP, DRAWS = 4, 1000, 1000
SEEDS = range(3)
