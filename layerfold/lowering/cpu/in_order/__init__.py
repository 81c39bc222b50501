"""Scheduling a kernel's machine code for a core that issues in order.

LLVM neither splits wide loads nor places their halves beside arithmetic. So its assembly is read
back, and each block is given its loads in halves, registers that conflict less, and a new order.
"""
