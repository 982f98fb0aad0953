data {
  int size;
  int rows;
  matrix[rows, size] x;
  array[rows] int y;
}
parameters {
  vector[size] beta;
}
model {
  beta ~ normal(0, 2);
  y ~ bernoulli_logit_glm(x, 0, beta);
}
