// One matrix exponential for each distinct interval and covariate pattern; identical cells pooled.
data {
  int states;
  int moves;
  int columns;
  int patterns;
  int keys;
  int cells;
  array[moves] int origins;
  array[moves] int destinations;
  matrix[patterns, columns] covariates;
  array[keys] int pattern;
  vector[keys] duration;
  array[cells] int key;
  array[cells] int origin;
  array[cells] int destination;
  array[cells] int exact;
  vector[cells] weight;
  vector[2] prior;
}
parameters {
  row_vector[moves] log_rate;
  matrix[columns, moves] effect;
}
model {
  matrix[patterns, moves] rate = exp(rep_matrix(log_rate, patterns) + covariates * effect);
  array[patterns] matrix[states, states] generator;
  array[keys] matrix[states, states] probability;
  vector[cells] chance;
  for (p in 1:patterns) {
    generator[p] = rep_matrix(0, states, states);
    for (m in 1:moves) {
      generator[p, origins[m], destinations[m]] = rate[p, m];
      generator[p, origins[m], origins[m]] -= rate[p, m];
    }
  }
  for (k in 1:keys) {
    probability[k] = matrix_exp(duration[k] * generator[pattern[k]]);
  }
  // Entry is exact only into absorbing states, whose diagonal entry is zero.
  for (c in 1:cells) {
    chance[c] = exact[c]
      ? probability[key[c], origin[c]] * generator[pattern[key[c]], :, destination[c]]
      : probability[key[c], origin[c], destination[c]];
  }
  log_rate ~ normal(prior[1], prior[2]);
  to_vector(effect) ~ std_normal();
  target += dot_product(weight, log(chance));
}
