data {
  int n;
  array[n] real x;
  vector[n] y;
}
transformed data {
  vector[n] zeros = zeros_vector(n);
}
parameters {
  real<lower=0> length, height, noise;
}
model {
  matrix[n, n] covariance = add_diag(gp_exp_quad_cov(x, height, length), square(noise));
  length ~ gamma(12, 4);
  height ~ normal(0, 3);
  noise ~ lognormal(-1, 0.5);
  y ~ multi_normal_cholesky(zeros, cholesky_decompose(covariance));
}
