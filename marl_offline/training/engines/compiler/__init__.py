"""Turns a tape into machine code, with LLVM.

`lowering` states each call as assignments and products, `fusion` gathers assignments into loops,
`loops` and `products` write them as vector code, and `llvm` compiles that.
"""
