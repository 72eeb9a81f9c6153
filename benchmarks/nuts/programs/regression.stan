data {
  int n;
  vector[n] x, y;
}
transformed data {
  matrix[n, 1] design = to_matrix(x);
}
parameters {
  real intercept;
  vector[1] slope;
  real<lower=0> noise;
}
model {
  noise ~ cauchy(0, 5);
  y ~ normal_id_glm(design, intercept, slope, noise);
}
