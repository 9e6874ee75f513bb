"""The evolver's HTTP port: a JSON API, Prometheus metrics and one page."""
