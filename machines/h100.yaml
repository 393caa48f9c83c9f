# Like NVIDIA's DGX H100.
cpu: { model: 2 × Intel Xeon Platinum 8480C, cores: 112, isa: amx, memory: 2TiB }
gpus:
  - { model: H100, count: 8, memory: 80GiB }
# Taken to be one port of InfiniBand.
link: { latency: 2us, bandwidth: 400Gbit/s }
