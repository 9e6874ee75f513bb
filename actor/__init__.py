"""Actors run environments with the latest policy, send what happened to replay, and evaluate. None needs torch."""
