# A CPU node with two 96-core CPUs of AMD's Genoa generation.
cpu: { model: 2 × AMD EPYC 9654, cores: 192, isa: avx512_fadd, memory: 384GiB }
# Taken to be one port of InfiniBand.
link: { latency: 2us, bandwidth: 200Gbit/s }
