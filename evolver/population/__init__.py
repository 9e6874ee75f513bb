"""The run's members: their evaluation, selection and replacement."""
