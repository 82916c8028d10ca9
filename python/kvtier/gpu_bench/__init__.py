"""The GPU benchmark: `python -m kvtier.gpu_bench`. It needs torch with CUDA."""
