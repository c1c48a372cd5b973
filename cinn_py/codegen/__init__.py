"""From a tree of loops to LLVM IR and object code."""
