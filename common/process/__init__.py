"""What every process needs: its lifecycle, logs, resources, state directory and the user's modules."""
