data {
  int n;
  vector[n] y;
}
parameters {
  ordered[2] means;
  vector<lower=0, upper=1>[2] stay;
}
model {
  matrix[2, 2] moves = [[stay[1], 1 - stay[1]], [1 - stay[2], stay[2]]];
  matrix[2, n] emissions;
  for (state in 1:2) emissions[state] = -0.5 * square(y - means[state])';
  means ~ normal(0, 3);
  stay ~ beta(4, 2);
  target += hmm_marginal(emissions, moves, [0.5, 0.5]');
}
