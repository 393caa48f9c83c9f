# Like NVIDIA's DGX A100, with the smaller A100.
cpu: { model: 2 × AMD EPYC 7742, cores: 128, isa: avx2, memory: 1TiB }
gpus:
  - { model: A100, count: 8, memory: 40GiB }
# Taken to be one port of InfiniBand.
link: { latency: 2us, bandwidth: 200Gbit/s }
