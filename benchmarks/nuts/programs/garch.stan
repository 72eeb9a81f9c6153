data {
  int n;
  vector[n] y;
}
parameters {
  real level;
  real<lower=0> base;
  real<lower=0, upper=1> persistence, share;
}
model {
  real memory = persistence * (1 - share);
  vector[n] news = base + persistence * share * square(y - level);
  vector[n] variance;
  variance[1] = 1;
  for (t in 2:n) variance[t] = news[t - 1] + memory * variance[t - 1];
  base ~ normal(0, 2);
  y ~ normal(level, sqrt(variance));
}
