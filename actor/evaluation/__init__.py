"""Scoring a policy on episodes that are not trained on."""
