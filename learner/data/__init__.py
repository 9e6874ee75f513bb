"""Batches: how they arrive from replay, and how algorithms see them."""
