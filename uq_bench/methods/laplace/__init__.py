"""Laplace approximations (Kristiadi, Hein and Hennig, 2020)."""
