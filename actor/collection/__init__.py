"""Collecting experience: acting, cutting steps into chunks and sending them."""
