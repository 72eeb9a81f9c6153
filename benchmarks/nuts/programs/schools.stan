data {
  int n;
  vector[n] y, error;
}
parameters {
  real centre;
  real<lower=0> spread;
  vector[n] offsets;
}
model {
  centre ~ normal(0, 8);
  spread ~ cauchy(0, 4);
  offsets ~ std_normal();
  y ~ normal(centre + spread * offsets, error);
}
