"""C++ kernels for a CPU. Each `.cpp` has a module of its name, which calls it on tensors."""
