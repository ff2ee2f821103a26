"""Ops that rearrange, pick or place the elements of tensors."""
