"""What people look at: the progress display, learning curves and videos."""
