data {
  int size;
  int fixed;
  int rows;
  vector[fixed] known;
  array[size] vector[rows] x;
  array[size] vector[rows] variance;
}
parameters {
  vector[size] centre;
  vector[size] loading;
  vector<lower=0>[size - fixed] scatter;
}
model {
  vector[size] level = append_row(known, square(scatter));
  vector[rows] q = rep_vector(1, rows);
  vector[rows] b = rep_vector(0, rows);
  vector[rows] product = rep_vector(1, rows);
  for (j in 1 : size) {
    vector[rows] weight = inv(variance[j] + level[j]);
    vector[rows] residual = x[j] - centre[j];
    vector[rows] weighted = weight .* residual;
    q += square(loading[j]) * weight;
    b += loading[j] * weighted;
    product = product .* weight;
    target += -0.5 * dot_product(weighted, residual);
  }
  centre ~ normal(0, 10);
  loading ~ std_normal();
  scatter ~ std_normal();
  target += -0.5 * (sum(log(q ./ product)) - dot_product(b, b ./ q));
}
