# Like NVIDIA's DGX-1, with the smaller V100.
cpu: { model: 2 × Intel Xeon E5-2698 v4, cores: 40, isa: avx2, memory: 512GiB }
gpus:
  - { model: Tesla V100, count: 8, memory: 16GiB }
# Taken to be one port of InfiniBand.
link: { latency: 2us, bandwidth: 100Gbit/s }
