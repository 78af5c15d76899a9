"""Shipped DeepSpeed configs. This file makes them part of the installed package."""
