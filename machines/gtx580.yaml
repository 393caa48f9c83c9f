# A desktop with the two GPUs that AlexNet was trained on. Its main memory is left open.
cpu: { model: a processor of 2011, cores: 4, isa: portable }
gpus:
  - { model: GeForce GTX 580, count: 2, memory: 3GiB }
nodes: 1
