init: gradinit
search:
  # The authors' default is 390. Iterations do not stack, so null (one epoch) would dominate the time on a GPU.
  init.iterations: 200
  init.scale_lr: [0.001, 0.003, 0.01, 0.03, 0.1]
  # null is 1 for SGD. The paper's rule of thumb, lr * bound ** 2 = 0.1, gives 3 at a learning rate of 0.01.
  bound: [{init.max_gradient_norm: null}, {init.max_gradient_norm: 3}, {init.max_gradient_norm: 10}]
