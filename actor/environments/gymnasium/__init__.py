"""Gymnasium environments, in this process or in processes of their own."""
