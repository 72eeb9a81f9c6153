data {
  int n;
  vector[n] y;
}
parameters {
  ordered[2] means;
  vector<lower=0>[2] scales;
  real<lower=0, upper=1> weight;
}
model {
  real log_first = log(weight), log_second = log1m(weight);
  means ~ normal(0, 3);
  scales ~ lognormal(0, 0.5);
  weight ~ beta(4, 4);
  for (i in 1:n) {
    target += log_sum_exp(log_first + normal_lupdf(y[i] | means[1], scales[1]),
                          log_second + normal_lupdf(y[i] | means[2], scales[2]));
  }
}
