data {
  int n, groups;
  array[n] int group;
  matrix[n, 2] x;
  vector[n] y;
}
transformed data {
  array[n] int from_one;
  for (i in 1:n) from_one[i] = group[i] + 1;
}
parameters {
  real centre;
  vector[2] slopes;
  real<lower=0> spread, noise;
  vector[groups] offsets;
}
model {
  centre ~ normal(0, 5);
  slopes ~ normal(0, 5);
  spread ~ normal(0, 2);
  noise ~ normal(0, 2);
  offsets ~ std_normal();
  y ~ normal_id_glm(x, (centre + spread * offsets)[from_one], slopes, noise);
}
