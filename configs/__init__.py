"""Tuned presets: `covey train NAME` reads NAME.yaml from here."""
