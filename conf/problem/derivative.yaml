description: A function and its derivative, from one value of each.
inputs: [x]
outputs: [f, df]
equations: ["diff(f, x) = df"]
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: 0}, values: {f: 0, df: 1}}
figure:
  ranges: {x: [-3, 3]}
