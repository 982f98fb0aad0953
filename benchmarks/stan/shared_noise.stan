data {
  int size;
  int fixed;
  vector[fixed] known;
  real count;
  matrix[size, size] squares;
}
parameters {
  vector[size] centre;
  vector[size] loading;
  vector<lower=0>[size - fixed] scatter;
}
model {
  vector[size] weight = inv(append_row(known, square(scatter)));
  vector[size] pull = weight .* loading;
  real q = 1 + dot_product(pull, loading);
  real spread = dot_product(diagonal(squares) + square(centre), weight)
                - (quad_form(squares, pull) + square(dot_product(pull, centre))) / q;
  centre ~ normal(0, 10);
  loading ~ std_normal();
  scatter ~ std_normal();
  target += -0.5 * count * (log(q) - sum(log(weight)) + spread);
}
