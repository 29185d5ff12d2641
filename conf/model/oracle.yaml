oracle:
  _target_: ssgp_bench.models.oracle.Oracle
  term_factors: true # each term of the Hamiltonian that has no parameter gets an unknown factor
