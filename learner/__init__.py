"""The learner: networks, algorithms, the update engine and export. It is the only role that needs torch."""
